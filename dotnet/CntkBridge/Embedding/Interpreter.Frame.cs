using System.Globalization;
using System.Runtime.InteropServices;
using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    private const int MaxCachedViews = 1024;

    private static readonly Dictionary<Enum, PyObject> EnumMembers = [];
    private static readonly Dictionary<Type, PyObject> NumPyTypes = [];

    // Programs refill the same buffers, and making a NumPy view costs about as much as copying 10,000 floats.
    private static readonly Dictionary<long, View> Views = [];

    private static PyObject? dataTypeKeyword;

    private static PyObject MemberOf(Enum value) =>
        EnumMembers.TryGetValue(value, out PyObject member)
            ? member
            : EnumMembers[value] = ClassOf(value.GetType()).Invoke(new PyInt(Convert.ToInt32(value, CultureInfo.InvariantCulture)));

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
        // Even a wrapper's object is held here, because another thread may dispose of the wrapper meanwhile.
        private readonly List<StoredReference> owned = new(8);
        private List<GCHandle>? pins;
        private List<(Argument.Entries Entries, BorrowedReference Dict)>? outputs;

        /// <summary>Writes the results into the caller's outputs map. It may take locks, so it runs without the GIL.</summary>
        public Action? Deliver { get; private set; }

        /// <summary>Calls a function or, given an object, its method of that name. The frame owns the result.</summary>
        public unsafe BorrowedReference Invoke(PythonObject? self, PyObject callee, object?[] arguments)
        {
            BorrowedReference* converted = stackalloc BorrowedReference[arguments.Length + 1];
            int count = 0;
            if (self is not null)
            {
                converted[count++] = ToPython(self);
            }

            foreach (object? argument in arguments)
            {
                converted[count++] = ToPython(argument);
            }

            bool typed = arguments.Length > 0 && arguments[arguments.Length - 1] is Argument.ElementType;
            PyObject? keywords = typed ? dataTypeKeyword ??= new PyTuple([Name("dataType")]) : null;
            BorrowedReference result = Own(Native.Call(callee, self is not null, converted, typed ? count - 1 : count, keywords).Store());
            GC.KeepAlive(keywords);
            for (int i = 0; i < outputs?.Count; i++)
            {
                ReadOutputs(outputs[i].Entries, outputs[i].Dict);
            }

            return result;
        }

        public void Dispose()
        {
            foreach (StoredReference each in owned)
            {
                each.Release();
            }

            pins?.ForEach(pin => pin.Free());
        }

        private BorrowedReference Own(StoredReference reference)
        {
            owned.Add(reference);
            return reference.Borrow();
        }

        private BorrowedReference Own(PyObject temporary)
        {
            using (temporary)
            {
                return Own(Native.NewRef(temporary).Store());
            }
        }

        private BorrowedReference ToPython(object? value) => value switch
        {
            PythonObject wrapper => Own(NewRef(wrapper).Store()),
            null => Native.None,
            bool truth => Native.Borrow(Global(truth ? "builtins.True" : "builtins.False")),
            int number => Own(Native.FromInteger(number).Store()),
            Argument.Numbers numbers => Own(Native.NewRef(ViewOf(numbers.Array, numbers.Count)).Store()),
            Argument.Loan loan => Lend(loan.Array),
            Argument.ElementType type => Native.Borrow(MemberOf(type.Member)),
            Argument.Entries entries => DictOf(entries),
            Argument.Constructed made => Invoke(null, Global(made.Path), made.Arguments),
            Identifier name => Native.Borrow(Name(name.Text)),
            string text => Own(new PyString(text)),
            Argument.Joined joined => Own(Global("cntk_bridge.interop.Joined").Invoke(ViewOf(joined.Flat), ViewOf(joined.Lengths))),
            object?[] list => Own(Native.NewList(Array.ConvertAll(list, ToPython)).Store()),
            Tuple<object?, object?> pair => TupleOf([pair.Item1, pair.Item2]),
            byte[] bytes => Own(ViewOf(bytes).InvokeMethod("tobytes")),
            Enum member => Native.Borrow(MemberOf(member)),
            Type type => Native.Borrow(ClassOf(type)),
            _ => Own(value.ToPython()),
        };

        private unsafe BorrowedReference TupleOf(object?[] elements)
        {
            BorrowedReference list = ToPython(elements);
            return Own(Native.Call(Global("builtins.tuple"), isMethod: false, &list, 1).Store());
        }

        /// <summary>A Storage over the array, which stays pinned until Python destroys the capsule.</summary>
        private unsafe BorrowedReference Lend(Array array)
        {
            var pin = GCHandle.Alloc(array, GCHandleType.Pinned);
            BorrowedReference capsule = Own(Native.NewCapsule(pin).Store());
            BorrowedReference* arguments = stackalloc[]
            {
                Own(Native.FromInteger(pin.AddrOfPinnedObject().ToInt64()).Store()),
                ToPython(array.Length),
                Native.Borrow(NumPyTypeOf(array.GetType().GetElementType())),
                capsule,
            };
            return Own(Native.Call(Global("cntk_bridge.interop.borrow"), isMethod: false, arguments, 4).Store());
        }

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

            using PyInt start = new(address), count = new(length);
            PyObject created = Global("cntk_bridge.interop.view").Invoke(start, count, NumPyTypeOf(array.GetType().GetElementType()));
            if (Views.Count >= MaxCachedViews)
            {
                Views.Clear(); // The arrays are left to the finalizer, because a call may be about to use one.
            }

            Views[address] = new View(created, length, array.GetType());
            return created;
        }

        private BorrowedReference DictOf(Argument.Entries entries)
        {
            BorrowedReference dict = Own(Native.NewDict().Store());
            foreach ((object key, object? value) in entries)
            {
                Native.SetItem(dict, ToPython(key), ToPython(value));
            }

            if (entries.Result is not null)
            {
                (outputs ??= new(1)).Add((entries, dict));
            }

            return dict;
        }

        /// <summary>Converts the entries that Python replaced in an outputs map.</summary>
        private void ReadOutputs(Argument.Entries entries, BorrowedReference dict)
        {
            (Type type, Action<object, object?> store) = entries.Result!.Value;
            foreach ((object key, object? before) in entries)
            {
                BorrowedReference after = Own(Native.GetItem(dict, ToPython(key)).Store());
                if (!after.Is(ToPython(before)))
                {
                    object? result = Read(after, type);
                    Deliver += () => store(key, result);
                }
            }
        }
    }
}
