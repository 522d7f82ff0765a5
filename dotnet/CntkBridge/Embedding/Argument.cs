using System.Collections;
using System.Reflection;

namespace CNTK.Bridge;

/// <summary>
/// Checks arguments and reduces them to the few forms that <see cref="Interpreter"/> converts. This happens
/// before the GIL is taken, because enumerating a caller's collection may run any code.
/// </summary>
internal static class Argument
{
    public static T NotNull<T>(T value, string name) => value ?? throw new ArgumentNullException(name);

    /// <summary>Wrappers and scalars pass unchanged. A pair becomes a Python tuple, and any other collection a list.</summary>
    public static object Of(object? value, string name) => NotNull(value, name)! switch
    {
        PythonObject or string or ValueType or byte[] => value!,
        IPair pair => Tuple.Create(OrNone(pair.First, name), OrNone(pair.Second, name)),
        IVector vector => ListOf(vector.Elements, name),
        IEnumerable elements => ListOf(elements, name),
        var tuple => Tuple.Create(OrNone(Property(tuple, "Item1"), name), OrNone(Property(tuple, "Item2"), name)),
    };

    public static object? OrNone(object? value, string name) => value is null ? null : Of(value, name);

    /// <summary>Numbers for a NumPy array. An array or a list is not copied here.</summary>
    public static object Data<T>(IEnumerable<T> numbers, string name)
    {
        if (NotNull(numbers, name).GetType() == typeof(List<T>) && Backing<T>.Field?.GetValue(numbers) is T[] items)
        {
            return new Numbers(items, Math.Min(((List<T>)numbers).Count, items.Length));
        }

        T[] array = numbers as T[] ?? [.. numbers];
        return new Numbers(array, array.Length);
    }

    /// <summary>An array that Python may keep, and write to.</summary>
    public static object Borrowed(Array array, string name) => new Loan(NotNull(array, name));

    public static object Flags(IEnumerable<bool> flags, string name) =>
        Data(NotNull(flags, name).Select(flag => flag ? (byte)1 : (byte)0), name);

    /// <summary>All the sequences end to end, so that they cross in one piece.</summary>
    public static object Sequences<T>(IEnumerable<IEnumerable<T>> sequences, string name)
    {
        ICollection<T>[] parts = [.. NotNull(sequences, name).Select(part => NotNull(part, name) as ICollection<T> ?? [.. part])];
        int[] lengths = [.. parts.Select(part => part.Count)];
        var flat = new T[lengths.Sum()];
        int offset = 0;
        for (int i = 0; i < parts.Length; i++)
        {
            parts[i].CopyTo(flat, offset);
            offset += lengths[i];
        }

        return new Joined(flat, lengths);
    }

    /// <summary>Views that Python has not seen yet cross in one piece.</summary>
    public static object Views(IEnumerable<NDArrayView> views, string name)
    {
        object[] list = (object[])Of(views, name);
        return (object?)DeferredView.Join(list) ?? list;
    }

    /// <summary>Replaces the contents of a caller's list of sequences.</summary>
    public static void Refill<T>(List<List<T>> target, string name, IList<IList<T>> sequences)
    {
        NotNull(target, name).Clear();
        target.AddRange(sequences.Cast<List<T>>());
    }

    public static object Map<TKey, TValue>(IDictionary<TKey, TValue> map, string name) => EntriesOf(map, name, Of);

    /// <summary>A map that Python writes its results into.</summary>
    public static object Outputs<TKey, TValue>(IDictionary<TKey, TValue> map, string name)
    {
        Entries entries = EntriesOf(map, name, OrNone);
        entries.Result = (typeof(TValue), (key, value) => Contents(map)[(TKey)key] = (TValue)value!);
        return entries;
    }

    private static Entries EntriesOf<TKey, TValue>(IDictionary<TKey, TValue> map, string name, Func<object?, string, object?> valueOf)
    {
        var entries = new Entries(NotNull(map, name).Count);
        foreach (KeyValuePair<TKey, TValue> entry in Contents(map))
        {
            entries.Add((entry.Key!, valueOf(entry.Value, name)));
        }

        return entries;
    }

    /// <summary>Bypasses the interface of CNTK's maps, which would make a new wrapper of each key and value.</summary>
    private static IDictionary<TKey, TValue> Contents<TKey, TValue>(IDictionary<TKey, TValue> map) =>
        map is IMap own ? (IDictionary<TKey, TValue>)own.Entries : map;

    private static object[] ListOf(IEnumerable elements, string name)
    {
        var list = new List<object>();
        foreach (object element in elements)
        {
            list.Add(Of(element, name));
        }

        return list.ToArray();
    }

    // netstandard2.0 has no interface that all tuples share.
    private static object Property(object tuple, string name) => tuple.GetType().GetProperty(name).GetValue(tuple);

    /// <summary>netstandard2.0 has no public way to a list's array. If a runtime renames it, lists are copied.</summary>
    private static class Backing<T>
    {
        public static readonly FieldInfo? Field = typeof(List<T>).GetField("_items", BindingFlags.Instance | BindingFlags.NonPublic);
    }

    /// <summary>Becomes a NumPy array over the pinned memory, valid until the call returns.</summary>
    internal sealed class Numbers(Array array, int count)
    {
        public Array Array { get; } = array;

        public int Count { get; } = count;
    }

    /// <summary>Becomes a Storage over the array, which stays pinned for as long as Python can reach it.</summary>
    internal sealed class Loan(Array array)
    {
        public Array Array { get; } = array;
    }

    /// <summary>Becomes a pair of NumPy arrays: the elements of all the sequences, and how many each has.</summary>
    internal sealed class Joined(Array flat, int[] lengths)
    {
        public Array Flat { get; } = flat;

        public int[] Lengths { get; } = lengths;
    }

    /// <summary>Becomes an instance of the Python class at a dotted path.</summary>
    internal sealed class Constructed(string path, object?[] arguments)
    {
        public string Path { get; } = path;

        public object?[] Arguments { get; } = arguments;
    }

    /// <summary>Becomes a dict.</summary>
    internal sealed class Entries(int capacity) : List<(object Key, object? Value)>(capacity)
    {
        /// <summary>The type of the values that Python leaves in the dict, and where they go.</summary>
        public (Type Type, Action<object, object?> Store)? Result { get; set; }
    }

    /// <summary>A type argument. It stands last and becomes the keyword <c>dataType</c>.</summary>
    internal sealed class ElementType
    {
        private static readonly ElementType Float = new(DataType.Float);
        private static readonly ElementType Double = new(DataType.Double);

        private ElementType(DataType dataType) => Member = dataType;

        public Enum Member { get; }

        public static ElementType Of<T>() =>
            typeof(T) == typeof(float) ? Float
            : typeof(T) == typeof(double) ? Double
            : throw new ArgumentException($"The element type must be float or double, not {typeof(T).Name}.");
    }
}
