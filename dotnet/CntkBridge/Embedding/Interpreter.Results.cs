using System.Collections;
using System.Reflection;
using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    private static readonly Dictionary<Type, Func<IntPtr, object?>> Readers = [];

    private delegate object Copier(IntPtr result);

    /// <summary>Converts a result to the type that the C# member declares, and takes over the reference.</summary>
    private static object? Read(IntPtr result, Type type)
    {
        if (type == typeof(void) || (result == Native.None && !type.IsValueType))
        {
            Native.Release(result);
            return null;
        }

        if (!Readers.TryGetValue(type, out Func<IntPtr, object?> read))
        {
            Readers[type] = read = ReaderFor(type);
        }

        return read(result);
    }

    private static Func<IntPtr, object?> ReaderFor(Type type)
    {
        if (type.IsSubclassOf(typeof(PythonObject)))
        {
            // The generated Wrap picks the subclass that matches the Python object.
            MethodInfo method = type.GetMethod("Wrap", BindingFlags.Static | BindingFlags.NonPublic);
            var wrap = (Func<Handle, PythonObject>)method.CreateDelegate(typeof(Func<Handle, PythonObject>));
            Func<IntPtr, Handle> hold = HolderFor(type);
            return result => wrap(hold(result));
        }

        if (type.IsSubclassOf(typeof(Unwrapped)))
        {
            return HolderFor(type.GenericTypeArguments[0]);
        }

        Copier copy = CopierFor(type);
        return result =>
        {
            using var owned = new Native.Owned(result);
            return copy(result);
        };
    }

    private static Copier CopierFor(Type type) => Type.GetTypeCode(type) switch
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

    private static Copier ByPythonnet(Func<PyObject, object> copy) => result =>
    {
        using PyObject adopted = Native.Adopt(Native.Retain(result));
        return copy(adopted);
    };

    private static Copier CollectionCopierFor(Type type)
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
            return result => Activator.CreateInstance(type, [.. parts.Select((part, i) => Read(Native.Element(result, i), part))]);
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

    private static Array ReadObjects(IntPtr result, Type element)
    {
        var array = Array.CreateInstance(element, Native.Length(result));
        for (int i = 0; i < array.Length; i++)
        {
            array.SetValue(Read(Native.Element(result, i), element), i);
        }

        return array;
    }

    private static IVector ReadVector(IntPtr result, IVector vector, Type element)
    {
        foreach (object each in ReadObjects(result, element))
        {
            vector.Elements.Add(each);
        }

        return vector;
    }

    private static unsafe IMap ReadMap(IntPtr result, IMap map, Type key, Type value)
    {
        using var keys = new Native.Owned(Native.Call(Global("builtins.list"), isMethod: false, &result, 1));
        for (int i = 0, count = (int)Native.Length(keys.Pointer); i < count; i++)
        {
            using var each = new Native.Owned(Native.Element(keys.Pointer, i));
            map.Entries.Add(Read(Native.Retain(each.Pointer), key), Read(Native.GetItem(result, each.Pointer), value));
        }

        return map;
    }

    private static bool IsNumber(Type type) =>
        type == typeof(float) || type == typeof(double) || type == typeof(int) || type == typeof(byte);

    private static Copier NumberCopierFor(string method, Type element) =>
        (Copier)typeof(Interpreter).GetMethod(method, BindingFlags.Static | BindingFlags.NonPublic)
            .MakeGenericMethod(element).CreateDelegate(typeof(Copier));

    private static T[] ReadArray<T>(IntPtr result)
        where T : unmanaged => ReadNumbers(result, (UnmanagedNumbers<T> numbers) => numbers.ToArray());

    private static List<T> ReadList<T>(IntPtr result)
        where T : unmanaged => ReadNumbers(result, (UnmanagedNumbers<T> numbers) => new List<T>(numbers));

    /// <summary>From the elements of all the sequences, and how many each has.</summary>
    private static List<IList<T>> ReadSequences<T>(IntPtr result)
        where T : unmanaged
    {
        using Native.Owned flat = new(Native.Element(result, 0)), lengths = new(Native.Element(result, 1));
        using Native.Owned numbers = Flat<T>(flat.Pointer), counts = Flat<long>(lengths.Pointer);
        return NumbersOf<T>(numbers.Pointer).Split(NumbersOf<long>(counts.Pointer).ToArray());
    }

    private static TCopy ReadNumbers<T, TCopy>(IntPtr result, Func<UnmanagedNumbers<T>, TCopy> copy)
        where T : unmanaged
    {
        using Native.Owned array = Flat<T>(result);
        return copy(NumbersOf<T>(array.Pointer));
    }

    private static unsafe Native.Owned Flat<T>(IntPtr result)
    {
        IntPtr* arguments = stackalloc[] { result, Native.Peek(NumPyTypeOf(typeof(T))) };
        return new(Native.Call(Global("cntk_bridge.interop.flat"), isMethod: false, arguments, 2));
    }

    // NumPy's ABI has an array's data pointer right after the two words that every object starts with.
    private static unsafe UnmanagedNumbers<T> NumbersOf<T>(IntPtr flat)
        where T : unmanaged => new(((IntPtr*)flat)[2], Native.Length(flat) * sizeof(T));
}
