namespace CNTK.Bridge;

/// <summary>The base of CNTK's pairs.</summary>
/// <typeparam name="TFirst">The first element.</typeparam>
/// <typeparam name="TSecond">The second element.</typeparam>
public abstract class Pair<TFirst, TSecond> : Container<object?[]>, IPair
{
    private protected Pair(TFirst t = default!, TSecond u = default!)
        : base([Element.In(t), Element.In(u)])
    {
    }

    private protected Pair(Pair<TFirst, TSecond> p)
        : base(Argument.NotNull(p, nameof(p)).CopyOfContents())
    {
    }

    /// <summary>The first element.</summary>
    public TFirst first
    {
        get => Element.Out((TFirst)Contents[0]!);
        set => Contents[0] = Element.In(value);
    }

    /// <summary>The second element.</summary>
    public TSecond second
    {
        get => Element.Out((TSecond)Contents[1]!);
        set => Contents[1] = Element.In(value);
    }

    object? IPair.First => Contents[0];

    object? IPair.Second => Contents[1];

    private protected override IEnumerable<PythonObject> Wrappers => Contents.OfType<PythonObject>();

    private protected override object?[] CopyOfContents() => [.. Contents.Select(Element.In)];
}
