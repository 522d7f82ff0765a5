namespace CNTK.Bridge;

/// <summary>A reference to one Python object: the base of every CNTK class but the collections.</summary>
public abstract class PythonObject : IDisposable
{
    private int hash;

    private protected PythonObject(Interpreter.Handle handle) => Handle = handle;

    internal Interpreter.Handle Handle { get; }

    /// <summary>Drops this reference. Other wrappers of the same object, and graphs that use it, stay valid.</summary>
    public virtual void Dispose()
    {
        Interpreter.Release(Handle);
        GC.SuppressFinalize(this);
    }

    /// <summary>Whether both wrap the same Python object, or equal ones.</summary>
    public override bool Equals(object? obj) =>
        ReferenceEquals(this, obj)
        || (obj is PythonObject other && (Handle.IsOn(other.Handle) || Interpreter.Call<bool>("cntk_bridge.interop.are_equal", this, other)));

    /// <summary>Python's hash, fetched once so that a dictionary key costs no further call.</summary>
    public override int GetHashCode()
    {
        if (hash == 0)
        {
            hash = Interpreter.Call<long>("cntk_bridge.interop.hash_of", this).GetHashCode();
        }

        return hash;
    }
}
