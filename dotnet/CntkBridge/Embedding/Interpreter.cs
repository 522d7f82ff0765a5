using Python.Runtime;

namespace CNTK.Bridge;

/// <summary>
/// The only class that touches pythonnet. Every entry takes the GIL on the caller's thread. The GIL also guards
/// the caches here, so none of them may be left half updated across a call into Python.
/// </summary>
internal static partial class Interpreter
{
    private static readonly Dictionary<string, PyObject> Globals = [];
    private static readonly Dictionary<string, PyObject> Names = [];

    /// <summary>Calls a function or class, named by its dotted path from a top-level module.</summary>
    public static T Call<T>(string path, params object?[] arguments) => (T)Run(null, path, arguments, typeof(T))!;

    public static void Call(string path, params object?[] arguments) => Run(null, path, arguments, typeof(void));

    public static T CallMethod<T>(PythonObject self, string name, params object?[] arguments) =>
        (T)Run(self, name, arguments, typeof(T))!;

    public static void CallMethod(PythonObject self, string name, params object?[] arguments) =>
        Run(self, name, arguments, typeof(void));

    /// <summary>Reads an attribute of a wrapped object, or of the Python class of a <see cref="Type"/>.</summary>
    public static T Get<T>(object owner, string name) => Call<T>("builtins.getattr", owner, new Identifier(name));

    public static void Set(object owner, string name, object? value) => Call("builtins.setattr", owner, name, value);

    public static void Release(Handle handle)
    {
        using (TakeGil())
        {
            handle.Release();
        }
    }

    private static object? Run(PythonObject? self, string name, object?[] arguments, Type resultType)
    {
        var frame = new Frame();
        object? result;
        using (TakeGil())
        using (frame)
        {
            try
            {
                result = Read(frame.Invoke(self, self is null ? Global(name) : Name(name), arguments), resultType);
                CountIfModel(name, arguments, result);
            }
            catch (PythonException error)
            {
                throw Translate(error);
            }
        }

        frame.Deliver?.Invoke();
        return result;
    }

    /// <summary>Tells <see cref="CountModel"/> of the calls that make a model, or keep an array as part of one.</summary>
    private static void CountIfModel(string name, object?[] arguments, object? result)
    {
        if (result is Trainer || name == "cntk_bridge.Function.Load")
        {
            CountModel(Call<long>("cntk_bridge.interop.model_bytes", result) + ModelOverhead);
        }
        else if (name is "cntk_bridge.Parameter" or "cntk_bridge.Constant" && arguments[0] is NDArrayView shared)
        {
            CountModel(Get<long>(shared, "nbytes"));
        }
    }

    private static PyObject Global(string path)
    {
        if (!Globals.TryGetValue(path, out PyObject found))
        {
            int dot = path.LastIndexOf('.');
            found = dot < 0 ? Py.Import(path) : Global(path.Substring(0, dot)).GetAttr(path.Substring(dot + 1));
            Globals[path] = found;
        }

        return found;
    }

    private static PyObject ClassOf(Type type) =>
        Global("cntk_bridge." + type.FullName.Substring(type.Namespace.Length + 1).Replace('+', '.'));

    // Names are interned, because Python then looks them up by address.
    private static PyObject Name(string text) =>
        Names.TryGetValue(text, out PyObject name) ? name : Names[text] = Global("sys.intern").Invoke(new PyString(text));

    private sealed class Identifier(string text)
    {
        public string Text { get; } = text;
    }
}
