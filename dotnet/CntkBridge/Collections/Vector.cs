using System.Collections;

namespace CNTK.Bridge;

/// <summary>The base of CNTK's vectors. Bad indices and ranges throw what <see cref="List{T}"/> throws.</summary>
/// <typeparam name="TSelf">The vector's own class.</typeparam>
/// <typeparam name="T">The element.</typeparam>
public abstract class Vector<TSelf, T> : Container<List<T>>, IEnumerable<T>, IVector
    where TSelf : Vector<TSelf, T>, new()
{
    // Set if this vector is a property of some object, which must then see each change.
    private Action<TSelf>? store;

    private protected Vector(int capacity = 0)
        : base(new List<T>(capacity))
    {
    }

    private protected Vector(TSelf other)
        : base(Argument.NotNull(other, nameof(other)).CopyOfContents())
    {
    }

    private protected Vector(ICollection c)
        : this(Argument.NotNull(c, nameof(c)).Count)
    {
        foreach (object element in c)
        {
            Add((T)Argument.NotNull(element, nameof(c)));
        }
    }

    /// <summary>The number of elements.</summary>
    public int Count => Contents.Count;

    /// <summary>How many elements fit before the vector has to grow.</summary>
    public int Capacity
    {
        get => Contents.Capacity;
        set => Contents.Capacity = value;
    }

    /// <summary>Always false.</summary>
    public bool IsFixedSize => false;

    /// <summary>Always false.</summary>
    public bool IsReadOnly => false;

    /// <summary>Always false.</summary>
    public bool IsSynchronized => false;

    IList IVector.Elements => Contents;

    private protected override IEnumerable<PythonObject> Wrappers => typeof(T).IsValueType ? [] : Contents.OfType<PythonObject>();

    /// <summary>The element at a position.</summary>
    /// <param name="index">The position, counted from 0.</param>
    /// <exception cref="ArgumentOutOfRangeException">The position lies outside the vector.</exception>
    public T this[int index]
    {
        get => Element.Out(Contents[index]);
        set
        {
            Contents[index] = Element.In(Argument.NotNull(value, nameof(value)));
            Changed();
        }
    }

    /// <summary>A vector that holds one element several times.</summary>
    /// <param name="value">The element to repeat.</param>
    /// <param name="count">The number of elements.</param>
    public static TSelf Repeat(T value, int count) => Of(Enumerable.Repeat(Argument.NotNull(value, nameof(value)), count));

    /// <summary>Appends an element.</summary>
    /// <param name="x">The element.</param>
    public void Add(T x)
    {
        Contents.Add(Element.In(Argument.NotNull(x, nameof(x))));
        Changed();
    }

    /// <summary>Appends the elements of a vector.</summary>
    /// <param name="values">The elements, which are copied.</param>
    public void AddRange(TSelf values) => InsertRange(Count, values);

    /// <summary>Inserts an element before a position.</summary>
    /// <param name="index">The position, counted from 0.</param>
    /// <param name="x">The element.</param>
    /// <exception cref="ArgumentOutOfRangeException">The position lies outside the vector.</exception>
    public void Insert(int index, T x)
    {
        Contents.Insert(index, Element.In(Argument.NotNull(x, nameof(x))));
        Changed();
    }

    /// <summary>Inserts the elements of a vector before a position.</summary>
    /// <param name="index">The position, counted from 0.</param>
    /// <param name="values">The elements, which are copied.</param>
    /// <exception cref="ArgumentOutOfRangeException">The position lies outside the vector.</exception>
    public void InsertRange(int index, TSelf values)
    {
        Contents.InsertRange(index, Argument.NotNull(values, nameof(values)).CopyOfContents());
        Changed();
    }

    /// <summary>A copy of a range.</summary>
    /// <param name="index">The position, counted from 0.</param>
    /// <param name="count">The number of elements.</param>
    /// <exception cref="ArgumentOutOfRangeException">The position or the count is negative.</exception>
    /// <exception cref="ArgumentException">The range runs past the end of the vector.</exception>
    public TSelf GetRange(int index, int count) => Of(Contents.GetRange(index, count));

    /// <summary>Overwrites the elements from a position on. The vector does not grow.</summary>
    /// <param name="index">The position, counted from 0.</param>
    /// <param name="values">The elements, which are copied.</param>
    /// <exception cref="ArgumentOutOfRangeException">The elements do not fit at that position.</exception>
    public void SetRange(int index, TSelf values)
    {
        if (index < 0 || index > Count - Argument.NotNull(values, nameof(values)).Count)
        {
            throw new ArgumentOutOfRangeException(nameof(index), $"The values do not fit at {index} in a vector of {Count}.");
        }

        for (int i = 0; i < values.Count; i++)
        {
            this[index + i] = values.Contents[i];
        }
    }

    /// <summary>Removes the element at a position.</summary>
    /// <param name="index">The position, counted from 0.</param>
    /// <exception cref="ArgumentOutOfRangeException">The position lies outside the vector.</exception>
    public void RemoveAt(int index)
    {
        Contents.RemoveAt(index);
        Changed();
    }

    /// <summary>Removes a range.</summary>
    /// <param name="index">The position, counted from 0.</param>
    /// <param name="count">The number of elements.</param>
    /// <exception cref="ArgumentOutOfRangeException">The position or the count is negative.</exception>
    /// <exception cref="ArgumentException">The range runs past the end of the vector.</exception>
    public void RemoveRange(int index, int count)
    {
        Contents.RemoveRange(index, count);
        Changed();
    }

    /// <summary>Removes every element.</summary>
    public void Clear() => RemoveRange(0, Count);

    /// <summary>Reverses the vector in place.</summary>
    public void Reverse() => Reverse(0, Count);

    /// <summary>Reverses a range in place.</summary>
    /// <param name="index">The position, counted from 0.</param>
    /// <param name="count">The number of elements.</param>
    /// <exception cref="ArgumentOutOfRangeException">The position or the count is negative.</exception>
    /// <exception cref="ArgumentException">The range runs past the end of the vector.</exception>
    public void Reverse(int index, int count)
    {
        Contents.Reverse(index, count);
        Changed();
    }

    /// <summary>Copies the elements to the start of an array.</summary>
    /// <param name="array">The array to copy to.</param>
    /// <exception cref="ArgumentException">The elements do not fit in the array.</exception>
    public void CopyTo(T[] array) => CopyTo(array, 0);

    /// <summary>Copies the elements to a position in an array.</summary>
    /// <param name="array">The array to copy to.</param>
    /// <param name="arrayIndex">The first position in the array to write.</param>
    /// <exception cref="ArgumentException">The elements do not fit in the array.</exception>
    public void CopyTo(T[] array, int arrayIndex) => CopyTo(0, array, arrayIndex, Count);

    /// <summary>Copies a range to a position in an array.</summary>
    /// <param name="index">The position, counted from 0.</param>
    /// <param name="array">The array to copy to.</param>
    /// <param name="arrayIndex">The first position in the array to write.</param>
    /// <param name="count">The number of elements.</param>
    /// <exception cref="ArgumentException">The elements do not fit in the array.</exception>
    public void CopyTo(int index, T[] array, int arrayIndex, int count)
    {
        Contents.CopyTo(index, Argument.NotNull(array, nameof(array)), arrayIndex, count);
        for (int i = arrayIndex; i < arrayIndex + count && array[i] is IElement; i++)
        {
            array[i] = Element.Out(array[i]);
        }
    }

    IEnumerator<T> IEnumerable<T>.GetEnumerator() => new Enumerator<T>(Contents, Element.Out);

    IEnumerator IEnumerable.GetEnumerator() => new Enumerator<T>(Contents, Element.Out);

    internal TSelf WrittenThrough(Action<TSelf> setter)
    {
        store = setter;
        return (TSelf)this;
    }

    private protected override List<T> CopyOfContents() => Contents.ConvertAll(Element.In);

    private static TSelf Of(IEnumerable<T> elements)
    {
        var vector = new TSelf();
        vector.Contents.AddRange(elements.Select(Element.In));
        return vector;
    }

    private void Changed() => store?.Invoke((TSelf)this);
}
