using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    private const long ModelAllowance = 64 << 20;

    // For what a model has besides its parameters.
    private const long ModelOverhead = 256 << 10;

    private static readonly ByteBudget Budget = new();
    private static long modelBytes;

    /// <summary>Calls the Python class that <typeparamref name="T"/> wraps.</summary>
    public static Handle Create<T>(params object?[] arguments)
        where T : PythonObject => (Handle)Run(null, "cntk_bridge." + typeof(T).Name, arguments, typeof(Unwrapped<T>))!;

    /// <summary>Makes handles on objects of one class, and counts those that hold data against the budget.</summary>
    private static Func<PyObject, object?> HolderFor(Type wrapper) => wrapper.Name switch
    {
        "Value" or "NDArrayView" => result => new Handle(result, BytesOf(result)),
        "MinibatchData" => HoldMinibatch,
        _ => result => new Handle(result),
    };

    /// <summary>
    /// A model lives long enough to reach the oldest generation of both collectors, which see too little of it to
    /// look there. Each round frees the wrappers that the round before found dead, so that it waits for no finalizer.
    /// </summary>
    private static void CountModel(PythonObject model)
    {
        using PyObject bytes = Global("cntk_bridge.interop.weigh").Invoke(ObjectOf(model));
        modelBytes += Integer(bytes) + ModelOverhead;
        if (modelBytes > ModelAllowance)
        {
            modelBytes = 0;
            Finalizer.Instance.Collect();
            Global("gc.collect").Invoke().Dispose();
            GC.Collect();
        }
    }

    private static Handle HoldMinibatch(PyObject minibatch)
    {
        using PyObject value = minibatch.GetAttr(Name("data"));
        return new Handle(minibatch, value.IsNone() ? 0 : BytesOf(value));
    }

    private static long BytesOf(PyObject data)
    {
        using PyObject bytes = data.GetAttr(Name("nbytes"));
        return Integer(bytes);
    }

    /// <summary>As a result type, asks for the bare handle that a constructor of <typeparamref name="T"/> needs.</summary>
    private abstract class Unwrapped<T> : Unwrapped;

    private abstract class Unwrapped;

    /// <summary>One wrapper's reference to a Python object. Its members need the GIL.</summary>
    internal sealed class Handle
    {
        private readonly ByteBudget.Lease? lease;

        // If this handle is dropped, pythonnet's finalizer frees the object.
        public Handle(PyObject target) => Object = target;

        public Handle(PyObject target, long bytes)
            : this(target) => lease = Budget.Lend(this, target, bytes);

        public PyObject? Object { get; private set; }

        public bool IsA<T>() => Object!.IsInstance(ClassOf(typeof(T)));

        public void Release()
        {
            PyObject? target = Object;
            Object = null;
            if (lease is not null)
            {
                Budget.Return(lease);
            }

            target?.Dispose();
        }
    }
}
