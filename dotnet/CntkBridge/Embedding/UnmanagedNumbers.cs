using System.Collections.ObjectModel;

namespace CNTK.Bridge;

/// <summary>
/// Python's memory, presented as a collection for <see cref="List{T}"/>'s constructor and <c>ToArray</c>. Both only
/// ask for the count and one block copy, so the data is copied once and no intermediate array is made.
/// </summary>
internal sealed unsafe class UnmanagedNumbers<T>(IntPtr start, long bytes) : Collection<T>, ICollection<T>
    where T : unmanaged
{
    int ICollection<T>.Count => checked((int)(bytes / sizeof(T)));

    /// <summary>Copies consecutive runs of these lengths, each into a list.</summary>
    public List<IList<T>> Split(long[] lengths)
    {
        var lists = new List<IList<T>>(lengths.Length);
        var next = (T*)start;
        foreach (long length in lengths)
        {
            lists.Add(new List<T>(new UnmanagedNumbers<T>((IntPtr)next, length * sizeof(T))));
            next += length;
        }

        return lists;
    }

    void ICollection<T>.CopyTo(T[] array, int arrayIndex)
    {
        fixed (T* first = array)
        {
            Buffer.MemoryCopy((void*)start, first + arrayIndex, (long)(array.Length - arrayIndex) * sizeof(T), bytes);
        }
    }
}
