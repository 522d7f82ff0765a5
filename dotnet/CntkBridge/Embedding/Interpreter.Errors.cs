using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    /// <summary>The exception that CNTK would throw. The inner one keeps Python's traceback.</summary>
    /// <remarks>tools/csharp/markup.py has the same table, for the documentation.</remarks>
    private static Exception Translate(PythonException error)
    {
        bool Is(string name) => error.Type.IsSubclass(Global("builtins." + name));

        error.Normalize();
        string message = Global("cntk_bridge.interop.message_of").Invoke(error.Value!).As<string>();
        return Is("ValueError") || Is("LookupError") ? new ArgumentOutOfRangeException(message, error)
            : Is("TypeError") ? new ArgumentException(message, error)
            : Is("NotImplementedError") ? new NotSupportedException(message, error)
            : Is("MemoryError") ? new InsufficientMemoryException(message, error)
            : new ApplicationException(message, error);
    }
}
