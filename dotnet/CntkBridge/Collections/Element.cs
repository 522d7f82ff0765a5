namespace CNTK.Bridge;

/// <summary>What happens to an element on its way into and out of a container. Numbers and strings pass as they are.</summary>
internal static class Element
{
    public static T In<T>(T element) => element is IElement own ? (T)own.Copy() : element;

    public static T Out<T>(T element) => element is IElement own ? (T)own.Share() : element;

    public static KeyValuePair<TKey, TValue> Entry<TKey, TValue>(KeyValuePair<TKey, TValue> entry) => new(Out(entry.Key), Out(entry.Value));

    /// <summary>The vector in which CNTK returned such numbers, for programs that cast to it.</summary>
    public static IList<T> InVector<T>(IList<T> numbers)
    {
        IVector vector = numbers switch
        {
            IList<int> => new IntVector(),
            IList<float> => new FloatVector(),
            _ => new DoubleVector(),
        };
        ((List<T>)vector.Elements).AddRange(numbers);
        return (IList<T>)vector;
    }
}
