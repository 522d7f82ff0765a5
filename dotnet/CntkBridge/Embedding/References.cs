using System.Diagnostics.Contracts;

namespace CNTK.Bridge;

/// <summary>
/// A Python object that something else keeps alive. It has no way to release the object. To keep the object
/// beyond its owner's life, take a <see cref="NewReference"/>.
/// </summary>
internal readonly struct BorrowedReference(IntPtr address)
{
    public IntPtr Address { get; } = address;

    public bool IsNull => Address == IntPtr.Zero;

    /// <summary>Python's <c>is</c>.</summary>
    public bool Is(BorrowedReference other) => Address == other.Address;
}

/// <summary>
/// A reference that its holder must give up: in a <c>using</c>, by returning it, or with <see cref="Store"/>.
/// It cannot go into a field or a closure, and does not convert to a <see cref="BorrowedReference"/>.
/// </summary>
/// <remarks>Methods that return one are marked <c>[Pure]</c>, which makes dropping their result an error (CA1806).</remarks>
internal ref struct NewReference(IntPtr address)
{
    private IntPtr address = address;

    /// <summary>See <see cref="References.Borrow"/>.</summary>
    public static BorrowedReference Borrow(ref readonly NewReference owner) => new(owner.address);

    /// <summary>Moves the reference to the heap, and leaves this one empty.</summary>
    [Pure]
    public StoredReference Store()
    {
        var stored = new StoredReference(address);
        address = IntPtr.Zero;
        return stored;
    }

    /// <summary>Releases the reference, unless it has been stored or released already.</summary>
    public void Dispose() => Store().Release();
}

/// <summary>An owned reference in a field or a collection. Whoever removes it from there releases it.</summary>
internal readonly struct StoredReference(IntPtr address)
{
    public BorrowedReference Borrow() => new(address);

    public void Release() => Interpreter.Native.DecRef(address);
}

internal static class References
{
    /// <summary>
    /// An extension with a <c>ref readonly</c> receiver accepts only a variable (CS9193). So borrowing from a
    /// temporary, which would leak it, does not compile.
    /// </summary>
    public static BorrowedReference Borrow(this ref readonly NewReference owner) => NewReference.Borrow(in owner);
}
