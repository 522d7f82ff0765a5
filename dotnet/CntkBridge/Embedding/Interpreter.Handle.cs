using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    private static readonly ByteBudget Budget = new();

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
