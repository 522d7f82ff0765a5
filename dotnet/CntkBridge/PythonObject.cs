namespace CNTK.Bridge;

/// <summary>A reference to one Python object: the base of every CNTK class but the collections.</summary>
public abstract class PythonObject : IDisposable, IElement
{
    private int disposals;

    private protected PythonObject(Interpreter.Handle handle) => Handle = handle;

    internal Interpreter.Handle Handle { get; }

    internal bool IsDisposed => disposals > 0;

    /// <summary>Drops this reference. Other wrappers of the same object, and graphs that use it, stay valid.</summary>
    public virtual void Dispose()
    {
        if (Interlocked.Exchange(ref disposals, 1) == 0 && Handle.Drop())
        {
            Interpreter.Release(Handle);
        }

        GC.SuppressFinalize(this);
    }

    /// <summary>Whether both wrap the same Python object, or equal ones.</summary>
    /// <param name="obj">The object to compare with.</param>
    public override bool Equals(object? obj) =>
        ReferenceEquals(this, obj)
        || (obj is PythonObject other && (Handle.IsOn(other.Handle) || Interpreter.Call<bool>("cntk_bridge.interop.are_equal", this, other)));

    /// <summary>Python's hash, fetched once so that a dictionary key costs no further call.</summary>
    public override int GetHashCode()
    {
        if (Handle.Hash == 0)
        {
            Handle.Hash = Interpreter.Call<long>("cntk_bridge.interop.hash_of", this).GetHashCode();
        }

        return Handle.Hash;
    }

    object IElement.Copy() => Copy();

    object IElement.Share() => Share();

    /// <summary>A wrapper of this assembly's own class, even if this object is of a program's subclass.</summary>
    private protected abstract PythonObject WrapAgain(Interpreter.Handle handle);

    private protected virtual PythonObject Copy() => Share();

    private PythonObject Share() => WrapAgain(IsDisposed ? throw new ObjectDisposedException(GetType().Name) : Handle.Share());
}
