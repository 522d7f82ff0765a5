using System.Collections;
using System.Reflection;
using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    private static readonly Dictionary<Type, Func<PyObject, object?>> Readers = [];

    /// <summary>Converts a result to the type that the C# member declares, and takes over the reference.</summary>
    private static object? Read(PyObject result, Type type)
    {
        if (type == typeof(void) || (result.IsNone() && !type.IsValueType))
        {
            result.Dispose();
            return null;
        }

        if (!Readers.TryGetValue(type, out Func<PyObject, object?> read))
        {
            Readers[type] = read = ReaderFor(type);
        }

        return read(result);
    }

    private static Func<PyObject, object?> ReaderFor(Type type)
    {
        if (type.IsSubclassOf(typeof(PythonObject)))
        {
            // The generated Wrap picks the subclass that matches the Python object.
            MethodInfo method = type.GetMethod("Wrap", BindingFlags.Static | BindingFlags.NonPublic);
            var wrap = (Func<Handle, PythonObject>)method.CreateDelegate(typeof(Func<Handle, PythonObject>));
            Func<PyObject, object?> hold = HolderFor(type);
            return result => wrap((Handle)hold(result)!);
        }

        if (type.IsSubclassOf(typeof(Unwrapped)))
        {
            return HolderFor(type.GenericTypeArguments[0]);
        }

        Func<PyObject, object> copy = CopierFor(type);
        return result =>
        {
            using (result)
            {
                return copy(result);
            }
        };
    }

    private static Func<PyObject, object> CopierFor(Type type) => Type.GetTypeCode(type) switch
    {
        _ when type.IsEnum => result => Enum.ToObject(type, Integer(result)),
        TypeCode.Boolean => result => result.IsTrue(),
        TypeCode.String => result => result.As<string>(),
        TypeCode.Int32 => result => checked((int)Integer(result)),
        TypeCode.Int64 => result => Integer(result),
        TypeCode.UInt32 => result => unchecked((uint)Unsigned(result)), // CNTK's counts wrap round too.
        TypeCode.UInt64 => result => Unsigned(result),
        TypeCode.Single => result => (float)Real(result),
        TypeCode.Double => result => Real(result),
        _ => CollectionCopierFor(type),
    };

    private static Func<PyObject, object> CollectionCopierFor(Type type)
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
            return result => Activator.CreateInstance(type, [.. parts.Select((part, i) => Read(result.GetItem(i), part))]);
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

        ConstructorInfo create = type.IsInterface
            ? typeof(List<>).MakeGenericType(item).GetConstructor([typeof(IEnumerable<>).MakeGenericType(item)])
            : type.GetConstructor([typeof(ICollection)]);
        return result => create.Invoke([ReadObjects(result, item)]);
    }

    // Through int() and float(), because pythonnet does not convert NumPy's scalars.
    private static long Integer(PyObject result)
    {
        using PyInt number = PyInt.AsInt(result);
        return number.ToInt64();
    }

    private static ulong Unsigned(PyObject result)
    {
        using PyInt number = PyInt.AsInt(result);
        return number.As<ulong>();
    }

    private static double Real(PyObject result)
    {
        using PyFloat number = PyFloat.AsFloat(result);
        return number.ToDouble();
    }

    private static Array ReadObjects(PyObject result, Type element)
    {
        var array = Array.CreateInstance(element, result.Length());
        for (int i = 0; i < array.Length; i++)
        {
            array.SetValue(Read(result.GetItem(i), element), i);
        }

        return array;
    }

    private static IMap ReadMap(PyObject result, IMap map, Type key, Type value)
    {
        using var dict = new PyDict(result);
        using PyIterable items = dict.Items();
        foreach (PyObject item in items)
        {
            using (item)
            {
                map.Entries.Add(Read(item.GetItem(0), key), Read(item.GetItem(1), value));
            }
        }

        return map;
    }

    private static bool IsNumber(Type type) =>
        type == typeof(float) || type == typeof(double) || type == typeof(int) || type == typeof(byte);

    private static Func<PyObject, object> NumberCopierFor(string method, Type element) =>
        (Func<PyObject, object>)typeof(Interpreter).GetMethod(method, BindingFlags.Static | BindingFlags.NonPublic)
            .MakeGenericMethod(element).CreateDelegate(typeof(Func<PyObject, object>));

    private static T[] ReadArray<T>(PyObject result)
        where T : unmanaged => ReadNumbers(result, (UnmanagedNumbers<T> numbers) => numbers.ToArray());

    private static List<T> ReadList<T>(PyObject result)
        where T : unmanaged => ReadNumbers(result, (UnmanagedNumbers<T> numbers) => new List<T>(numbers));

    /// <summary>From the elements of all the sequences, and how many each has.</summary>
    private static List<IList<T>> ReadSequences<T>(PyObject result)
        where T : unmanaged
    {
        using PyObject flat = result.GetItem(0), lengths = result.GetItem(1);
        long[] counts = ReadArray<long>(lengths);
        return ReadNumbers(flat, (UnmanagedNumbers<T> numbers) => numbers.Split(counts));
    }

    private static unsafe TCopy ReadNumbers<T, TCopy>(PyObject result, Func<UnmanagedNumbers<T>, TCopy> copy)
        where T : unmanaged
    {
        using PyObject array = Global("cntk_bridge.interop.flat").Invoke(result, NumPyTypeOf(typeof(T)));

        // NumPy's ABI has the data pointer right after the object's two words. pythonnet's PyBuffer costs
        // microseconds, and reports the bytes to the collector as if they were new.
#pragma warning disable CS0612 // The reference is held until the copy is made.
        IntPtr data = ((IntPtr*)array.Handle)[2];
#pragma warning restore CS0612
        return copy(new UnmanagedNumbers<T>(data, array.Length() * sizeof(T)));
    }
}
