using System.Collections;

namespace CNTK.Bridge;

/// <summary>A vector whose elements CNTK can compare, which makes it a full list.</summary>
/// <typeparam name="TSelf">The vector's own class.</typeparam>
/// <typeparam name="T">The element.</typeparam>
public abstract class SearchableVector<TSelf, T> : Vector<TSelf, T>, IList<T>
    where TSelf : SearchableVector<TSelf, T>, new()
{
    private protected SearchableVector(int capacity = 0)
        : base(capacity)
    {
    }

    private protected SearchableVector(TSelf other)
        : base(other)
    {
    }

    private protected SearchableVector(ICollection c)
        : base(c)
    {
    }

#pragma warning disable CA1725 // CNTK names these parameters differently from IList.
    /// <summary>Whether an equal element is present.</summary>
    /// <param name="value">The element to look for.</param>
    public bool Contains(T value) => Contents.Contains(value);

    /// <summary>The position of the first equal element, or -1.</summary>
    /// <param name="value">The element to look for.</param>
    public int IndexOf(T value) => Contents.IndexOf(value);

    /// <summary>The position of the last equal element, or -1.</summary>
    /// <param name="value">The element to look for.</param>
    public int LastIndexOf(T value) => Contents.LastIndexOf(value);

    /// <summary>Removes the first equal element, and says whether there was one.</summary>
    /// <param name="value">The element to look for.</param>
    public bool Remove(T value)
    {
        int index = IndexOf(value);
        if (index >= 0)
        {
            RemoveAt(index);
        }

        return index >= 0;
    }
#pragma warning restore CA1725
}
