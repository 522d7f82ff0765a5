namespace CNTK.Bridge;

/// <summary>The base of CNTK's vectors, pairs and maps, which hold their own wrappers in managed memory.</summary>
/// <typeparam name="TContents">What holds the elements.</typeparam>
public abstract class Container<TContents> : IDisposable, IElement
    where TContents : class
{
    private TContents? contents;

    // False for one that only shows an element of another container.
    private bool ownsContents = true;

    private protected Container(TContents contents) => this.contents = contents;

    internal TContents Contents => contents ?? throw new ObjectDisposedException(GetType().Name);

    private protected abstract IEnumerable<PythonObject> Wrappers { get; }

    /// <summary>Lets go of the elements. What was put in or taken out stays usable.</summary>
    public virtual void Dispose()
    {
        if (ownsContents && contents is not null)
        {
            foreach (PythonObject wrapper in Wrappers)
            {
                wrapper.Dispose();
            }
        }

        contents = null;
        GC.SuppressFinalize(this);
    }

    object IElement.Copy() => Over(CopyOfContents(), owned: true);

    object IElement.Share() => Over(Contents, owned: false);

    private protected abstract TContents CopyOfContents();

    private Container<TContents> Over(TContents elements, bool owned)
    {
        var other = (Container<TContents>)MemberwiseClone();
        (other.contents, other.ownsContents) = (elements, owned);
        return other;
    }
}
