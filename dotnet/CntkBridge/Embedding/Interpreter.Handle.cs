using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    private const long ModelAllowance = 64 << 20;

    // For what a model has besides its parameters.
    private const long ModelOverhead = 256 << 10;

    private static readonly ByteBudget Budget = new(Native.Release);
    private static long modelBytes;
    private static long minibatchBytes; // since the last source was made

    /// <summary>Calls the Python class that <typeparamref name="T"/> wraps.</summary>
    public static Handle Create<T>(params object?[] arguments)
        where T : PythonObject => (Handle)Run(null, "cntk_bridge." + typeof(T).Name, arguments, typeof(Unwrapped<T>))!;

    /// <summary>Makes handles on objects of one class, and counts those that hold data against the budget.</summary>
    private static Func<IntPtr, Handle> HolderFor(Type wrapper) => wrapper.Name switch
    {
        "Value" or "NDArrayView" => result => new Handle(result, BytesOf(result)),
        "MinibatchData" => HoldMinibatch,
        _ when typeof(MinibatchSource).IsAssignableFrom(wrapper) => HoldSource,
        _ => result => new Handle(result),
    };

    private static IntPtr Retain(PythonObject wrapper)
    {
        IntPtr target = wrapper.IsDisposed ? IntPtr.Zero : wrapper.Handle.Pointer;
        Native.Retain(target != IntPtr.Zero ? target : throw new ObjectDisposedException(wrapper.GetType().Name));
        GC.KeepAlive(wrapper);
        return target;
    }

    /// <summary>
    /// A model lives long enough to reach the oldest generation of both collectors, which see too little of it to
    /// look there. Each round frees the wrappers that the round before found dead, so that it waits for no finalizer.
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

    private static Handle HoldMinibatch(IntPtr minibatch)
    {
        using var value = new Native.Owned(Native.GetAttr(minibatch, Name("data")));
        long bytes = value.Pointer == Native.None ? 0 : BytesOf(value.Pointer);
        minibatchBytes += bytes;
        return new Handle(minibatch, bytes);
    }

    /// <summary>The sources before this one may have been dropped, each holding about as much as it gave out.</summary>
    private static Handle HoldSource(IntPtr source)
    {
        var handle = new Handle(source);
        CountModel(Interlocked.Exchange(ref minibatchBytes, 0) + ModelOverhead);
        return handle;
    }

    private static long BytesOf(IntPtr data)
    {
        using var bytes = new Native.Owned(Native.GetAttr(data, Name("nbytes")));
        return Native.ToInteger(bytes.Pointer);
    }

    /// <summary>As a result type, asks for the bare handle that a constructor of <typeparamref name="T"/> needs.</summary>
    private abstract class Unwrapped<T> : Unwrapped;

    private abstract class Unwrapped;

    /// <summary>A reference to a Python object. Only <see cref="IsA"/>, <see cref="Release"/> and the constructors need the GIL.</summary>
    internal sealed class Handle
    {
        // If this handle is dropped, one of these two frees the object.
        private readonly PyObject? finalizable;
        private readonly ByteBudget.Lease? lease;
        private int wrappers = 1;

        public Handle(IntPtr target) => finalizable = Native.Adopt(target);

        public Handle(IntPtr target, long bytes) => lease = Budget.Lend(this, target, bytes);

        /// <summary>Zero once it is released.</summary>
        public IntPtr Pointer => lease is null ? Native.Peek(finalizable!) : lease.IsReturned ? IntPtr.Zero : lease.Resource;

        /// <summary>Zero until a wrapper has asked Python.</summary>
        public int Hash { get; set; }

        /// <summary>Whether both are on the very same object.</summary>
        public bool IsOn(Handle other) => Pointer is var own && own != IntPtr.Zero && own == other.Pointer;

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
            finalizable?.Dispose();
            if (lease is { IsReturned: false })
            {
                Budget.Return(lease);
                Native.Release(lease.Resource);
            }
        }
    }
}
