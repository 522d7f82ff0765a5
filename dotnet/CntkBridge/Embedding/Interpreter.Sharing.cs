using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    private static bool isSharing;

    public static void ShareObjects()
    {
        using (TakeGil())
        {
            if (!isSharing)
            {
                isSharing = true;
                var codec = new Codec();
                PyObjectConversions.RegisterEncoder(codec);
                PyObjectConversions.RegisterDecoder(codec);
            }
        }
    }

    /// <summary>pythonnet asks this about the arguments and results of the .NET members that Python calls.</summary>
    private sealed class Codec : IPyObjectEncoder, IPyObjectDecoder
    {
        public bool CanEncode(Type type) =>
            type.Assembly == typeof(Codec).Assembly && (type.IsEnum || type.IsSubclassOf(typeof(PythonObject)));

        public PyObject TryEncode(object value)
        {
            using NewReference target = value is Enum member ? Native.NewRef(MemberOf(member)) : NewRef((PythonObject)value);
            return Native.ToPyObject(target.Borrow());
        }

        public bool CanDecode(PyType objectType, Type targetType) =>
            CanEncode(targetType) && objectType.IsSubclass(ClassOf(targetType));

        public bool TryDecode<T>(PyObject pyObj, out T? value)
        {
            using NewReference source = Native.NewRef(pyObj);
            value = (T?)Read(source.Borrow(), typeof(T));
            return true;
        }
    }
}
