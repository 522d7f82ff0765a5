using System.Collections.Concurrent;

namespace CNTK.Bridge;

/// <summary>
/// An <see cref="NDArrayView"/> of a .NET array that Python has not been told of yet. Programs make a view of each sample
/// only to pass them all to <c>Value.Create</c>, and a call for each would take longer than the step that they feed.
/// The view borrows the array, so it makes no difference when Python makes it.
/// </summary>
internal sealed class DeferredView(DeferredView.Extent extent, Array array, bool readOnly)
{
    private const int MaxKnownShapes = 4096;
    private const int MaxKeptElements = 1 << 20;

    // By the address of the Python object, which the entry keeps alive.
    private static readonly ConcurrentDictionary<IntPtr, Extent> Extents = [];

    [ThreadStatic]
    private static Array? buffer;

    private Extent Covered { get; } = extent;

    private Array Elements { get; } = array;

    /// <summary>A handle on a view of the array. Python checks any arguments unlike those that it has accepted before.</summary>
    public static Interpreter.Handle Create(NDShape viewShape, Array dataBuffer, DeviceDescriptor device, bool readOnly)
    {
        Argument.NotNull(viewShape, nameof(viewShape));
        Argument.NotNull(dataBuffer, nameof(dataBuffer));
        if (!Interned.IsCpu(Argument.NotNull(device, nameof(device))))
        {
            return Make(viewShape, dataBuffer, device, readOnly); // which copies the array now
        }

        IntPtr address = viewShape.IsDisposed ? default : viewShape.Handle.Target.Address;
        if (!Extents.TryGetValue(address, out Extent known) || dataBuffer.Length < known.Size)
        {
            Interpreter.Release(Make(viewShape, dataBuffer, device, readOnly));
            if (Extents.Count >= MaxKnownShapes)
            {
                Extents.Clear();
            }

            Extents[address] = known = new Extent(Interned.Share(viewShape), viewShape.TotalSize);
        }

        return new Interpreter.Handle(new DeferredView(known, dataBuffer, readOnly));
    }

    /// <summary>The same, where only the first elements of the array may be used. Python says if they are too few.</summary>
    public static Interpreter.Handle Create(
        NDShape viewShape, Array dataBuffer, uint numBufferElements, DeviceDescriptor device, bool readOnly = false)
    {
        Interpreter.Handle handle = Create(viewShape, dataBuffer, device, readOnly);
        if (numBufferElements >= (handle.Deferred?.Covered.Size ?? viewShape.TotalSize))
        {
            return handle;
        }

        Interpreter.Release(handle);
        return Interpreter.Create<NDArrayView>(viewShape, new Argument.Loan(dataBuffer), numBufferElements, device, readOnly);
    }

    /// <summary>Several deferred views of one element type as one argument, valid until this thread's next call. Else null.</summary>
    public static Argument.Constructed? Join(object[] views)
    {
        var parts = new DeferredView[views.Length];
        object[] shapes = new object[views.Length];
        long total = 0;
        for (int i = 0; i < views.Length; i++)
        {
            if (views[i] is not NDArrayView { IsDisposed: false, Handle.Deferred: { } part }
                || (i > 0 && part.Elements.GetType() != parts[0].Elements.GetType()))
            {
                return null;
            }

            parts[i] = part;
            shapes[i] = part.Covered.Shape;
            total += part.Covered.Size;
        }

        if (views.Length < 2 || total is 0 or > int.MaxValue / sizeof(double))
        {
            return null;
        }

        Array flat = BufferLike(parts[0].Elements, (int)total);
        int offset = 0;
        foreach (DeferredView part in parts)
        {
            Array.Copy(part.Elements, 0, flat, offset, part.Covered.Size);
            offset += part.Covered.Size;
        }

        return new("cntk_bridge.values.creation.JoinedViews", [new Argument.Numbers(flat, offset), shapes]);
    }

    /// <summary>Makes the Python object.</summary>
    public Interpreter.Handle Realize() => Make(Covered.Shape, Elements, Interned.CpuDevice(), readOnly);

    private static Interpreter.Handle Make(NDShape shape, Array array, DeviceDescriptor device, bool readOnly) =>
        Interpreter.Create<NDArrayView>(shape, new Argument.Loan(array), device, readOnly);

    // A new array for each minibatch would be a large object, and those cause full collections.
    private static Array BufferLike(Array model, int length)
    {
        if (buffer is { } kept && kept.GetType() == model.GetType() && kept.Length >= length)
        {
            return kept;
        }

        var created = Array.CreateInstance(model.GetType().GetElementType(), length);
        return length > MaxKeptElements ? created : buffer = created;
    }

    /// <summary>A shape that Python has accepted for a view, and the number of elements that it takes from the array.</summary>
    internal sealed class Extent(NDShape shape, int size)
    {
        public NDShape Shape { get; } = shape;

        public int Size { get; } = size;
    }
}
