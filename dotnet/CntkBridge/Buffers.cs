using System.Runtime.CompilerServices;

namespace CNTK.Bridge;

/// <summary>
/// One variable's samples, as a user function reads them: one after another, each in column-major order, with no padding
/// between sequences. It is the step's own memory, and can be used only until the method that was given it returns.
/// </summary>
/// <typeparam name="T">The element type.</typeparam>
public unsafe class InputBuffer<T>
    where T : unmanaged
{
    // A buffer's description has its address, its length, its samples and its rank, and then its dimensions.
    internal const int HeaderLength = 4;

    private readonly T* elements;
    private long* description;

    internal InputBuffer(IntPtr at)
    {
        description = (long*)at;
        elements = (T*)description[0];
        Length = checked((int)description[1]);
        Samples = (int)description[2];
        Rank = (int)description[3];
        SampleSize = Samples == 0 ? 0 : Length / Samples;
    }

    /// <summary>The number of elements in all the samples.</summary>
    public int Length { get; private set; }

    /// <summary>The number of samples. A variable without dynamic axes has one.</summary>
    public int Samples { get; }

    /// <summary>The number of elements in a sample.</summary>
    public int SampleSize { get; }

    /// <summary>The number of a sample's axes.</summary>
    public int Rank { get; }

    /// <summary>An element. <c>MemoryMarshal.CreateReadOnlySpan(in buffer[0], buffer.Length)</c> makes a span of them all.</summary>
    /// <param name="index">Its position among all the elements.</param>
    public ref readonly T this[int index] => ref At(index);

    /// <summary>The length of one of a sample's axes.</summary>
    /// <param name="axis">The axis, counted from 0.</param>
    public int Dimension(int axis)
    {
        CheckAlive();
        return (uint)axis < (uint)Rank ? (int)description[HeaderLength + axis] : throw new ArgumentOutOfRangeException(nameof(axis));
    }

    /// <summary>A copy of the elements, which can be kept.</summary>
    public T[] ToArray()
    {
        CheckAlive();
        var copy = new T[Length];
        fixed (T* target = copy)
        {
            Buffer.MemoryCopy(elements, target, (long)Length * sizeof(T), (long)Length * sizeof(T));
        }

        return copy;
    }

    internal void Expire()
    {
        Length = 0;
        description = null;
    }

    [MethodImpl(MethodImplOptions.AggressiveInlining)]
    private protected ref T At(int index)
    {
        if ((uint)index >= (uint)Length)
        {
            Refuse(index);
        }

        return ref elements[index];
    }

    private protected void CheckAlive()
    {
        if (description is null)
        {
            throw new InvalidOperationException("A buffer can be used only until Forward or Backward returns. ToArray makes a copy to keep.");
        }
    }

    private void Refuse(int index)
    {
        CheckAlive();
        throw new IndexOutOfRangeException($"The index {index} is outside a buffer of {Length} elements.");
    }
}

/// <summary>One variable's samples, as a user function writes them. They start as zeros.</summary>
/// <typeparam name="T">The element type.</typeparam>
public sealed unsafe class OutputBuffer<T> : InputBuffer<T>
    where T : unmanaged
{
    internal OutputBuffer(IntPtr at)
        : base(at)
    {
    }

    /// <summary>An element. <c>MemoryMarshal.CreateSpan(ref buffer[0], buffer.Length)</c> makes a span of them all.</summary>
    /// <param name="index">Its position among all the elements.</param>
    public new ref T this[int index] => ref At(index);

    /// <summary>Overwrites all the elements.</summary>
    /// <param name="source">An array of the same length.</param>
    public void CopyFrom(T[] source)
    {
        CheckAlive();
        if (Argument.NotNull(source, nameof(source)).Length != Length)
        {
            throw new ArgumentOutOfRangeException(nameof(source), $"The buffer has {Length} elements, and the array {source.Length}.");
        }

        fixed (T* from = source, target = &At(0))
        {
            Buffer.MemoryCopy(from, target, (long)Length * sizeof(T), (long)Length * sizeof(T));
        }
    }
}
