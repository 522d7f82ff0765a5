using System.Collections;

namespace CNTK.Bridge;

/// <summary>Enumerates a vector or a map. As in CNTK, it stops early if a vector changes size on the way.</summary>
/// <typeparam name="T">The element.</typeparam>
public class Enumerator<T> : IEnumerator<T>
{
    private readonly List<T> elements;
    private readonly Func<T, T> share;
    private readonly int count;
    private int position = -1;

    internal Enumerator(List<T> elements, Func<T, T> share)
    {
        this.elements = elements;
        this.share = share;
        count = elements.Count;
    }

    /// <summary>The element that the last <see cref="MoveNext"/> reached.</summary>
    public T Current => IsOnElement
        ? share(elements[position])
        : throw new InvalidOperationException("The enumeration has not started, has ended, or its collection has changed.");

    object? IEnumerator.Current => Current;

    private bool IsOnElement => position >= 0 && position < count && elements.Count == count;

    /// <summary>Advances, and says whether there was a further element.</summary>
    public bool MoveNext()
    {
        position = Math.Min(position + 1, count);
        return IsOnElement;
    }

    /// <summary>Goes back to before the first element.</summary>
    public void Reset()
    {
        position = -1;
        if (elements.Count != count)
        {
            throw new InvalidOperationException("The collection has changed since the enumeration began.");
        }
    }

    /// <summary>Leaves the current element.</summary>
    public void Dispose()
    {
        position = -1;
        GC.SuppressFinalize(this);
    }
}
