using System.Diagnostics.Contracts;
using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    // The bytes of new models that may be made between two full collections.
    private const long ModelAllowance = 64 << 20;

    // An estimate of the bytes that a model holds besides its parameters.
    private const long ModelOverhead = 256 << 10;

    private static readonly ByteBudget Budget = new();
    private static long modelBytes;
    private static long minibatchBytes; // read since the last MinibatchSource was made

    /// <summary>Calls the Python class that <typeparamref name="T"/> wraps.</summary>
    public static Handle Create<T>(params object?[] arguments)
        where T : PythonObject => (Handle)Run(null, "cntk_bridge." + typeof(T).Name, arguments, typeof(Unwrapped<T>))!;

    /// <summary>Makes handles on objects of one class, and counts those that hold data against the budget.</summary>
    private static Func<BorrowedReference, Handle> HolderFor(Type wrapper) => wrapper.Name switch
    {
        "Value" or "NDArrayView" => result => new Handle(result, BytesOf(result)),
        "MinibatchData" => HoldMinibatch,
        _ when typeof(MinibatchSource).IsAssignableFrom(wrapper) => HoldSource,
        _ => result => new Handle(result),
    };

    [Pure]
    private static NewReference NewRef(PythonObject wrapper)
    {
        BorrowedReference target = wrapper.IsDisposed ? default : wrapper.Handle.Realized();
        if (target.IsNull)
        {
            throw new ObjectDisposedException(wrapper.GetType().Name);
        }

        NewReference reference = Native.NewRef(target);
        GC.KeepAlive(wrapper);
        return reference;
    }

    /// <summary>
    /// Runs both garbage collectors once enough models have been made. A model lives long enough to reach their oldest
    /// generations, and neither sees its real size, so they would seldom look there. Each round releases the wrappers
    /// that the previous round found dead, and so never waits for the finalizer thread.
    /// </summary>
    private static void CountModel(long bytes)
    {
        modelBytes += bytes;
        if (modelBytes > ModelAllowance)
        {
            modelBytes = 0;
            Finalizer.Instance.Collect();
            Global("gc.collect").Invoke().Dispose();
            GC.Collect();
        }
    }

    private static Handle HoldMinibatch(BorrowedReference minibatch)
    {
        using NewReference value = Native.GetAttr(minibatch, Name("data"));
        long bytes = value.Borrow().Is(Native.None) ? 0 : BytesOf(value.Borrow());
        minibatchBytes += bytes;
        return new Handle(minibatch, bytes);
    }

    /// <summary>The sources before this one may have been dropped, each holding about as much as it gave out.</summary>
    private static Handle HoldSource(BorrowedReference source)
    {
        var handle = new Handle(source);
        CountModel(Interlocked.Exchange(ref minibatchBytes, 0) + ModelOverhead);
        return handle;
    }

    private static long BytesOf(BorrowedReference data)
    {
        using NewReference bytes = Native.GetAttr(data, Name("nbytes"));
        return Native.ToInteger(bytes.Borrow());
    }

    /// <summary>As a result type, asks for the bare handle that a constructor of <typeparamref name="T"/> needs.</summary>
    private abstract class Unwrapped<T> : Unwrapped;

    private abstract class Unwrapped;

    /// <summary>Owns one reference to a Python object, for all the wrappers that share it. Only <see cref="IsA"/>, <see cref="Realized"/>, <see cref="Release"/> and the constructors need the GIL.</summary>
    internal sealed class Handle
    {
        // If this handle is dropped, one of these two frees the object.
        private readonly PyObject? finalizable;
        private readonly ByteBudget.Lease? lease;
        private Handle? realized; // what a deferred view has become
        private int wrappers = 1;

        public Handle(BorrowedReference target) => finalizable = Native.ToPyObject(target);

        public Handle(BorrowedReference target, long bytes) => lease = Budget.Lend(this, Native.NewRef(target).Store(), bytes);

        public Handle(DeferredView view) => Deferred = view;

        /// <summary>The view that Python will make when it is first needed there.</summary>
        public DeferredView? Deferred { get; private set; }

        /// <summary>Null while it is deferred, and once it is released.</summary>
        public BorrowedReference Target =>
            finalizable is not null ? Native.Borrow(finalizable)
            : lease is { IsReturned: false } ? lease.Reference.Borrow()
            : realized is not null ? realized.Target
            : default;

        /// <summary>Zero until a wrapper has asked Python.</summary>
        public int Hash { get; set; }

        /// <summary><see cref="Target"/>, which is made now if it was deferred.</summary>
        public BorrowedReference Realized()
        {
            if (Deferred is { } view)
            {
                // Making it may hand the GIL to a thread that makes it too, or releases it.
                Handle made = view.Realize();
                if (Deferred is not null)
                {
                    (realized, Deferred) = (made, null);
                }
            }

            return Target;
        }

        /// <summary>Whether both refer to the same Python object.</summary>
        public bool IsOn(Handle other) => Target is { IsNull: false } target && target.Is(other.Target);

        public bool IsA<T>() => finalizable!.IsInstance(ClassOf(typeof(T)));

        public Handle Share()
        {
            Interlocked.Increment(ref wrappers);
            return this;
        }

        /// <summary>Whether that was the last wrapper.</summary>
        public bool Drop() => Interlocked.Decrement(ref wrappers) == 0;

        public void Release()
        {
            Deferred = null;
            realized?.Release();
            finalizable?.Dispose();
            if (lease is { IsReturned: false })
            {
                Budget.Return(lease);
                lease.Reference.Release();
            }
        }
    }
}
