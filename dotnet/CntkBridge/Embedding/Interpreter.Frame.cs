using System.Globalization;
using System.Runtime.InteropServices;
using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    private const int MostViews = 1024;

    private static readonly Dictionary<Enum, PyObject> EnumMembers = [];
    private static readonly Dictionary<Argument.ElementType, PyDict> Keywords = [];
    private static readonly Dictionary<Type, PyObject> NumPyTypes = [];

    // Programs refill the same buffers, and making a NumPy view costs about as much as copying 10,000 floats.
    private static readonly Dictionary<long, View> Views = [];

    private static PyObject MemberOf(Enum value) =>
        EnumMembers.TryGetValue(value, out PyObject member)
            ? member
            : EnumMembers[value] = ClassOf(value.GetType()).Invoke(new PyInt(Convert.ToInt32(value, CultureInfo.InvariantCulture)));

    private static PyDict KeywordsFor(Argument.ElementType type) =>
        Keywords.TryGetValue(type, out PyDict keywords)
            ? keywords
            : Keywords[type] = new PyDict { ["dataType"] = MemberOf(type.DataType) };

    private static PyObject NumPyTypeOf(Type element) =>
        NumPyTypes.TryGetValue(element, out PyObject type)
            ? type
            : NumPyTypes[element] = Global("cntk_bridge.interop.numpy_type").Invoke(Name(element.Name));

    /// <summary>A NumPy array at some address. It is handed out only while a matching array is pinned there.</summary>
    private sealed class View(PyObject array, int length, Type type)
    {
        public PyObject Array { get; } = array;

        public int Length { get; } = length;

        public Type Type { get; } = type;
    }

    /// <summary>One call: it converts the arguments, and holds their Python objects and pins until it is disposed.</summary>
    private sealed class Frame : IDisposable
    {
        private readonly List<PyObject> owned = new(8);
        private List<GCHandle>? pins;
        private (Argument.Entries Entries, PyDict Dict)? outputs;

        /// <summary>Writes the results into the caller's outputs map. It may take locks, so it runs without the GIL.</summary>
        public Action? Deliver { get; private set; }

        public PyObject Invoke(PyObject callee, object?[] arguments)
        {
            var type = arguments.Length > 0 ? arguments[arguments.Length - 1] as Argument.ElementType : null;
            PyObject[] positional = ToPython(arguments, arguments.Length - (type is null ? 0 : 1));
            PyObject result = callee.Invoke(positional, type is null ? null : KeywordsFor(type));
            if (outputs is var (entries, dict))
            {
                ReadOutputs(entries, dict);
            }

            return result;
        }

        public T Own<T>(T temporary)
            where T : PyObject
        {
            owned.Add(temporary);
            return temporary;
        }

        public void Dispose()
        {
            owned.ForEach(temporary => temporary.Dispose());
            pins?.ForEach(pin => pin.Free());
        }

        private PyObject[] ToPython(object?[] values, int count)
        {
            var converted = new PyObject[count];
            for (int i = 0; i < count; i++)
            {
                converted[i] = ToPython(values[i]);
            }

            return converted;
        }

        private PyObject ToPython(object? value) => value switch
        {
            PythonObject wrapper => ObjectOf(wrapper),
            null => Global("builtins.None"),
            bool truth => Global(truth ? "builtins.True" : "builtins.False"),
            int number => Own(new PyInt(number)),
            string text => Own(new PyString(text)),
            Argument.Numbers numbers => ViewOf(numbers.Array, numbers.Count),
            Argument.Joined joined => Own(Global("cntk_bridge.interop.Joined").Invoke(ViewOf(joined.Flat), ViewOf(joined.Lengths))),
            Argument.Entries entries => DictOf(entries),
            object?[] list => Own(new PyList(ToPython(list, list.Length))),
            Tuple<object?, object?> pair => Own(new PyTuple([ToPython(pair.Item1), ToPython(pair.Item2)])),
            byte[] bytes => Own(ViewOf(bytes).InvokeMethod("tobytes")),
            Enum member => MemberOf(member),
            Type type => ClassOf(type),
            _ => Own(value.ToPython()),
        };

        private PyObject ViewOf(Array array) => ViewOf(array, array.Length);

        private PyObject ViewOf(Array array, int length)
        {
            var pin = GCHandle.Alloc(array, GCHandleType.Pinned);
            (pins ??= []).Add(pin);
            long address = pin.AddrOfPinnedObject().ToInt64();
            if (Views.TryGetValue(address, out View view) && view.Length == length && view.Type == array.GetType())
            {
                return view.Array;
            }

            PyObject created = Global("cntk_bridge.interop.view").Invoke(
                Own(new PyInt(address)), Own(new PyInt(length)), NumPyTypeOf(array.GetType().GetElementType()));
            if (Views.Count >= MostViews)
            {
                Views.Clear(); // Left to the finalizer, because a call may be about to use one.
            }

            Views[address] = new View(created, length, array.GetType());
            return created;
        }

        private PyDict DictOf(Argument.Entries entries)
        {
            PyDict dict = Own(new PyDict());
            foreach ((object key, object? value) in entries)
            {
                dict.SetItem(ToPython(key), ToPython(value));
            }

            if (entries.Result is not null)
            {
                outputs = (entries, dict);
            }

            return dict;
        }

        private void ReadOutputs(Argument.Entries entries, PyDict dict)
        {
            (Type type, Action<object, object?> store) = entries.Result!.Value;
            foreach ((object key, object? before) in entries)
            {
                PyObject after = dict.GetItem(ToPython(key));
                if (PythonReferenceComparer.Instance.Equals(after, ToPython(before)))
                {
                    after.Dispose();
                }
                else
                {
                    object? result = Read(after, type);
                    Deliver += () => store(key, result);
                }
            }
        }
    }
}
