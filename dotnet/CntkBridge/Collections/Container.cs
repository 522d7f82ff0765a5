namespace CNTK.Bridge;

/// <summary>The base of CNTK's vectors, pairs and maps, which hold their own wrappers in managed memory.</summary>
/// <typeparam name="TContents">What holds the elements.</typeparam>
public abstract class Container<TContents> : IDisposable, IElement
    where TContents : class
{
    private TContents? contents;

    // False if this is a view of an element of another container, which then owns the contents.
    private bool ownsContents = true;

    private protected Container(TContents contents) => this.contents = contents;

    internal TContents Contents => contents ?? throw new ObjectDisposedException(GetType().Name);

    private protected abstract IEnumerable<PythonObject> Wrappers { get; }

    /// <summary>Releases the elements. The wrappers that the program put in or took out stay usable.</summary>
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

    object IElement.Copy() => CloneWith(CopyOfContents(), owned: true);

    object IElement.Share() => CloneWith(Contents, owned: false);

    private protected abstract TContents CopyOfContents();

    private Container<TContents> CloneWith(TContents elements, bool owned)
    {
        var other = (Container<TContents>)MemberwiseClone();
        other.contents = elements;
        other.ownsContents = owned;
        return other;
    }
}
