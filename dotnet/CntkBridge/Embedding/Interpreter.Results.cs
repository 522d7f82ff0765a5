using System.Collections;
using System.Diagnostics.Contracts;
using System.Reflection;
using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    private static readonly Dictionary<Type, Reader> Readers = [];

    private delegate object Reader(BorrowedReference result);

    /// <summary>Converts a result to the type that the C# member declares. A wrapper takes a reference of its own.</summary>
    private static object? Read(BorrowedReference result, Type type)
    {
        if (type == typeof(void) || (result.Is(Native.None) && !type.IsValueType))
        {
            return null;
        }

        if (!Readers.TryGetValue(type, out Reader read))
        {
            Readers[type] = read = ReaderFor(type);
        }

        return read(result);
    }

    private static Reader ReaderFor(Type type)
    {
        if (type.IsSubclassOf(typeof(PythonObject)))
        {
            // The generated Wrap picks the subclass that matches the Python object.
            MethodInfo method = type.GetMethod("Wrap", BindingFlags.Static | BindingFlags.NonPublic);
            var wrap = (Func<Handle, PythonObject>)method.CreateDelegate(typeof(Func<Handle, PythonObject>));
            Func<BorrowedReference, Handle> hold = HolderFor(type);
            return result => wrap(hold(result));
        }

        if (type.IsSubclassOf(typeof(Unwrapped)))
        {
            return HolderFor(type.GenericTypeArguments[0]).Invoke;
        }

        return CopierFor(type);
    }

    private static object? ReadElement(BorrowedReference sequence, int index, Type type)
    {
        using NewReference element = Native.Element(sequence, index);
        return Read(element.Borrow(), type);
    }

    private static Reader CopierFor(Type type) => Type.GetTypeCode(type) switch
    {
        _ when type.IsEnum => result => Enum.ToObject(type, Native.ToInteger(result)),
        TypeCode.Boolean => result => Native.IsTrue(result),
        TypeCode.String => ByPythonnet(result => result.As<string>()),
        TypeCode.Int32 => result => checked((int)Native.ToInteger(result)),
        TypeCode.Int64 => result => Native.ToInteger(result),
        TypeCode.UInt32 => ByPythonnet(result => unchecked((uint)Unsigned(result))), // CNTK's counts wrap round too.
        TypeCode.UInt64 => ByPythonnet(result => Unsigned(result)),
        TypeCode.Single => result => (float)Native.ToReal(result),
        TypeCode.Double => result => Native.ToReal(result),
        _ => CollectionCopierFor(type),
    };

    private static Reader ByPythonnet(Func<PyObject, object> copy) => result =>
    {
        using PyObject adopted = Native.ToPyObject(result);
        return copy(adopted);
    };

    private static Reader CollectionCopierFor(Type type)
    {
        if (type.IsArray)
        {
            Type element = type.GetElementType();
            return IsNumber(element) ? NumberCopierFor(nameof(ReadArray), element) : result => ReadObjects(result, element);
        }

        Type[] parts = (type.IsGenericType ? type : type.BaseType).GenericTypeArguments;
        if (typeof(IMap).IsAssignableFrom(type))
        {
            return result => ReadMap(result, (IMap)Activator.CreateInstance(type), parts[0], parts[1]);
        }

        if (typeof(IPair).IsAssignableFrom(type) || !typeof(IEnumerable).IsAssignableFrom(type))
        {
            return result => Activator.CreateInstance(type, [.. parts.Select((part, i) => ReadElement(result, i, part))]);
        }

        Type item = parts[parts.Length - 1];
        if (type.IsInterface && IsNumber(item))
        {
            return NumberCopierFor(nameof(ReadList), item);
        }

        if (type.IsInterface && item.IsInterface && item.IsGenericType && IsNumber(item.GenericTypeArguments[0]))
        {
            return NumberCopierFor(nameof(ReadSequences), item.GenericTypeArguments[0]);
        }

        if (!type.IsInterface)
        {
            return result => ReadVector(result, (IVector)Activator.CreateInstance(type), item);
        }

        ConstructorInfo create = typeof(List<>).MakeGenericType(item).GetConstructor([typeof(IEnumerable<>).MakeGenericType(item)]);
        return result => create.Invoke([ReadObjects(result, item)]);
    }

    // Through int(), because pythonnet does not convert NumPy's scalars.
    private static ulong Unsigned(PyObject result)
    {
        using PyInt number = PyInt.AsInt(result);
        return number.As<ulong>();
    }

    private static Array ReadObjects(BorrowedReference result, Type element)
    {
        var array = Array.CreateInstance(element, Native.Length(result));
        for (int i = 0; i < array.Length; i++)
        {
            array.SetValue(ReadElement(result, i, element), i);
        }

        return array;
    }

    private static IVector ReadVector(BorrowedReference result, IVector vector, Type element)
    {
        foreach (object each in ReadObjects(result, element))
        {
            vector.Elements.Add(each);
        }

        return vector;
    }

    private static unsafe IMap ReadMap(BorrowedReference result, IMap map, Type keyType, Type valueType)
    {
        using NewReference keys = Native.Call(Global("builtins.list"), isMethod: false, &result, 1);
        for (int i = 0, count = (int)Native.Length(keys.Borrow()); i < count; i++)
        {
            using NewReference key = Native.Element(keys.Borrow(), i);
            using NewReference value = Native.GetItem(result, key.Borrow());
            map.Entries.Add(Read(key.Borrow(), keyType), Read(value.Borrow(), valueType));
        }

        return map;
    }

    private static bool IsNumber(Type type) =>
        type == typeof(float) || type == typeof(double) || type == typeof(int) || type == typeof(byte);

    private static Reader NumberCopierFor(string method, Type element) =>
        (Reader)typeof(Interpreter).GetMethod(method, BindingFlags.Static | BindingFlags.NonPublic)
            .MakeGenericMethod(element).CreateDelegate(typeof(Reader));

    private static T[] ReadArray<T>(BorrowedReference result)
        where T : unmanaged => ReadNumbers(result, (UnmanagedNumbers<T> numbers) => numbers.ToArray());

    private static List<T> ReadList<T>(BorrowedReference result)
        where T : unmanaged => ReadNumbers(result, (UnmanagedNumbers<T> numbers) => new List<T>(numbers));

    /// <summary>Reads a pair: the elements of all the sequences, and how many each has.</summary>
    private static List<IList<T>> ReadSequences<T>(BorrowedReference result)
        where T : unmanaged
    {
        using NewReference flat = Native.Element(result, 0);
        using NewReference lengths = Native.Element(result, 1);
        using NewReference numbers = Flat<T>(flat.Borrow());
        using NewReference counts = Flat<long>(lengths.Borrow());
        return NumbersOf<T>(numbers.Borrow()).Split(NumbersOf<long>(counts.Borrow()).ToArray());
    }

    private static TCopy ReadNumbers<T, TCopy>(BorrowedReference result, Func<UnmanagedNumbers<T>, TCopy> copy)
        where T : unmanaged
    {
        using NewReference array = Flat<T>(result);
        return copy(NumbersOf<T>(array.Borrow()));
    }

    [Pure]
    private static unsafe NewReference Flat<T>(BorrowedReference result)
    {
        BorrowedReference* arguments = stackalloc[] { result, Native.Borrow(NumPyTypeOf(typeof(T))) };
        return Native.Call(Global("cntk_bridge.interop.flat"), isMethod: false, arguments, 2);
    }

    // NumPy's ABI has an array's data pointer right after the two words that every object starts with.
    private static unsafe UnmanagedNumbers<T> NumbersOf<T>(BorrowedReference flat)
        where T : unmanaged => new(((IntPtr*)flat.Address)[2], Native.Length(flat) * sizeof(T));
}
