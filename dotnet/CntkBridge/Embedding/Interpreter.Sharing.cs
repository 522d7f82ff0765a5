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

        public PyObject TryEncode(object value) =>
            Native.Adopt(value is Enum member ? Native.Retain(MemberOf(member)) : Retain((PythonObject)value));

        public bool CanDecode(PyType objectType, Type targetType) =>
            CanEncode(targetType) && objectType.IsSubclass(ClassOf(targetType));

        public bool TryDecode<T>(PyObject pyObj, out T? value)
        {
            value = (T?)Read(Native.Retain(pyObj), typeof(T));
            return true;
        }
    }
}
