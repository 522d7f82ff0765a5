namespace CNTK.Bridge;

/// <summary>What all of CNTK's pairs have.</summary>
/// <typeparam name="TFirst">The first element.</typeparam>
/// <typeparam name="TSecond">The second element.</typeparam>
public abstract class Pair<TFirst, TSecond> : Container<object?[]>, IPair
{
    private protected Pair(TFirst t = default!, TSecond u = default!)
        : base([t, u])
    {
    }

    private protected Pair(Pair<TFirst, TSecond> p)
        : this(Argument.NotNull(p, nameof(p)).first, p.second)
    {
    }

    /// <summary>The first element.</summary>
    public TFirst first
    {
        get => (TFirst)Contents[0]!;
        set => Contents[0] = value;
    }

    /// <summary>The second element.</summary>
    public TSecond second
    {
        get => (TSecond)Contents[1]!;
        set => Contents[1] = value;
    }

    object? IPair.First => first;

    object? IPair.Second => second;
}
