namespace CNTK.Bridge;

/// <summary>The base of CNTK's vectors, pairs and maps, which hold their contents in managed memory.</summary>
/// <typeparam name="TContents">What holds the elements.</typeparam>
public abstract class Container<TContents> : IDisposable
    where TContents : class
{
    private TContents? contents;

    private protected Container(TContents contents) => this.contents = contents;

    internal TContents Contents => contents ?? throw new ObjectDisposedException(GetType().Name);

    /// <summary>Lets go of the elements without disposing them.</summary>
    public virtual void Dispose()
    {
        contents = null;
        GC.SuppressFinalize(this);
    }
}
