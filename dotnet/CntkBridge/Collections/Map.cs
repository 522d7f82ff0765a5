using System.Collections;

namespace CNTK.Bridge;

/// <summary>The base of CNTK's maps. As in CNTK, a missing or repeated key is an argument out of range.</summary>
/// <typeparam name="TKey">The key.</typeparam>
/// <typeparam name="TValue">The value, which may be null.</typeparam>
public abstract class Map<TKey, TValue> : Container<Dictionary<TKey, TValue>>, IDictionary<TKey, TValue>, IMap
    where TKey : notnull
{
    private protected Map()
        : base([])
    {
    }

    private protected Map(Map<TKey, TValue> other)
        : base(Argument.NotNull(other, nameof(other)).CopyOfContents())
    {
    }

    /// <summary>The number of entries.</summary>
    public int Count => Contents.Count;

    /// <summary>Always false.</summary>
    public bool IsReadOnly => false;

    /// <summary>A copy of the keys.</summary>
    public ICollection<TKey> Keys => [.. Contents.Keys.Select(Element.Out)];

    /// <summary>A copy of the values.</summary>
    public ICollection<TValue> Values => [.. Contents.Values.Select(Element.Out)];

    IDictionary IMap.Entries => Contents;

    private protected override IEnumerable<PythonObject> Wrappers =>
        Contents.Keys.OfType<PythonObject>().Concat(Contents.Values.OfType<PythonObject>());

    private ICollection<KeyValuePair<TKey, TValue>> Pairs => Contents;

    /// <summary>The value of a key.</summary>
    /// <param name="key">The key.</param>
    /// <exception cref="ArgumentOutOfRangeException">The key is read, and the map does not have it.</exception>
    public TValue this[TKey key]
    {
        get => TryGetValue(key, out TValue value)
            ? value
            : throw new ArgumentOutOfRangeException(nameof(key), "The map does not have this key.");
        set => Contents[ContainsKey(key) ? key : Element.In(key)] = Element.In(value);
    }

#pragma warning disable CA1725 // CNTK names this parameter differently from IDictionary.
    /// <summary>Adds a key that the map does not have yet.</summary>
    /// <param name="key">The key.</param>
    /// <param name="val">The value.</param>
    /// <exception cref="ArgumentOutOfRangeException">The map already has the key.</exception>
    public void Add(TKey key, TValue val)
#pragma warning restore CA1725
    {
        if (ContainsKey(key))
        {
            throw new ArgumentOutOfRangeException(nameof(key), "The map already has this key.");
        }

        Contents.Add(Element.In(key), Element.In(val));
    }

    /// <summary>Adds an entry whose key the map does not have yet.</summary>
    /// <param name="item">The key and its value.</param>
    /// <exception cref="ArgumentOutOfRangeException">The map already has the key.</exception>
    public void Add(KeyValuePair<TKey, TValue> item) => Add(item.Key, item.Value);

    /// <summary>Whether there are no entries.</summary>
    public bool empty() => Count == 0;

    /// <summary>Whether the key is present.</summary>
    /// <param name="key">The key.</param>
    public bool ContainsKey(TKey key) => Contents.ContainsKey(key);

    /// <summary>Whether the key is present with this value.</summary>
    /// <param name="item">The key and its value.</param>
    public bool Contains(KeyValuePair<TKey, TValue> item) => Pairs.Contains(item);

    /// <summary>Looks a key up, and says whether it was present.</summary>
    /// <param name="key">The key.</param>
    /// <param name="value">The key's value, or the default value if the key is missing.</param>
    public bool TryGetValue(TKey key, out TValue value)
    {
        bool present = Contents.TryGetValue(key, out TValue own);
        value = Element.Out(own);
        return present;
    }

    /// <summary>Removes a key, and says whether it was present.</summary>
    /// <param name="key">The key.</param>
    public bool Remove(TKey key) => Contents.Remove(key);

    /// <summary>Removes a key if it has this value, and says whether it had.</summary>
    /// <param name="item">The key and its value.</param>
    public bool Remove(KeyValuePair<TKey, TValue> item) => Pairs.Remove(item);

    /// <summary>Removes every entry.</summary>
    public void Clear() => Contents.Clear();

    /// <summary>Copies the entries to the start of an array.</summary>
    /// <param name="array">The array to copy to.</param>
    /// <exception cref="ArgumentException">The elements do not fit in the array.</exception>
    public void CopyTo(KeyValuePair<TKey, TValue>[] array) => CopyTo(array, 0);

    /// <summary>Copies the entries to a position in an array.</summary>
    /// <param name="array">The array to copy to.</param>
    /// <param name="arrayIndex">The first position in the array to write.</param>
    /// <exception cref="ArgumentException">The elements do not fit in the array.</exception>
    public void CopyTo(KeyValuePair<TKey, TValue>[] array, int arrayIndex) =>
        Contents.Select(Element.Entry).ToList().CopyTo(Argument.NotNull(array, nameof(array)), arrayIndex);

    IEnumerator<KeyValuePair<TKey, TValue>> IEnumerable<KeyValuePair<TKey, TValue>>.GetEnumerator() =>
        new Enumerator<KeyValuePair<TKey, TValue>>([.. Contents], Element.Entry);

    IEnumerator IEnumerable.GetEnumerator() => ((IEnumerable<KeyValuePair<TKey, TValue>>)this).GetEnumerator();

    private protected override Dictionary<TKey, TValue> CopyOfContents() =>
        Contents.ToDictionary(entry => Element.In(entry.Key), entry => Element.In(entry.Value));
}
