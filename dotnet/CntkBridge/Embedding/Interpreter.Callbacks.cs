using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    /// <summary>Lets Python call a delegate. Its arguments and its result cross as those of any other call do.</summary>
    public static Func<PyObject, PyObject> Callable<T, TResult>(Func<T, TResult> function) =>
        first => Result(function(Given<T>(first)));

    public static Func<PyObject, PyObject, PyObject> Callable<T1, T2, TResult>(Func<T1, T2, TResult> function) =>
        (first, second) => Result(function(Given<T1>(first), Given<T2>(second)));

    public static Func<PyObject, PyObject, PyObject, PyObject> Callable<T1, T2, T3, TResult>(Func<T1, T2, T3, TResult> function) =>
        (first, second, third) => Result(function(Given<T1>(first), Given<T2>(second), Given<T3>(third)));

    private static T Given<T>(PyObject argument)
    {
        using (TakeGil())
        using (argument)
        {
            return (T)Read(Native.Borrow(argument), typeof(T))!;
        }
    }

    /// <summary>An array of objects is taken to be in the forms of <see cref="Argument"/> already.</summary>
    private static PyObject Result(object? value)
    {
        object? reduced = value?.GetType() == typeof(object[]) ? value : Argument.OrNone(value, "result");
        var frame = new Frame();
        using (TakeGil())
        using (frame)
        {
            return Native.ToPyObject(frame.Invoke(null, Global("cntk_bridge.interop.same"), [reduced]));
        }
    }
}
