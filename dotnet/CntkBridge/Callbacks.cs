using System.Collections;
using System.Reflection;
using System.Runtime.CompilerServices;

namespace CNTK.Bridge;

/// <summary>
/// Lets Python call delegates and overrides. Neither collector can free a cycle that runs through both heaps, so
/// Python refers to them weakly. They stay alive as long as the handle of the object that they were given to.
/// </summary>
internal static class Callbacks
{
    private static readonly ConditionalWeakTable<Interpreter.Handle, List<object?>> Kept = new();

    /// <summary>Keeps the arguments, or the elements that they have now, for as long as the owner lives.</summary>
    public static T Keep<T>(T owner, params object?[] arguments)
        where T : PythonObject
    {
        List<object?> kept = Kept.GetOrCreateValue(owner.Handle);
        lock (kept)
        {
            kept.AddRange(arguments.SelectMany(each => (each as IEnumerable)?.Cast<object?>() ?? [each]));
        }

        return owner;
    }

    public static Action Weak(Action callback, string name)
    {
        var weak = new WeakReference(Argument.NotNull(callback, name));
        return () => (weak.Target as Action)?.Invoke();
    }

    /// <summary>Has Python call the methods that a subclass overrides. The others never leave Python.</summary>
    public static void ConnectOverrides(ProgressWriter writer)
    {
        object[] names = [..
            from method in writer.GetType().GetMethods(BindingFlags.Public | BindingFlags.Instance)
            where method.GetBaseDefinition().DeclaringType == typeof(ProgressWriter)
            where method.DeclaringType.Assembly != typeof(ProgressWriter).Assembly
            select method.Name];
        var weak = new WeakReference(writer);
        Action<string, string, double[]> call = (name, key, numbers) =>
        {
            if (weak.Target is ProgressWriter target)
            {
                Dispatch(target, name, key, numbers);
            }
        };
        Interpreter.Call("cntk_bridge.interop.override", writer, names, call);
        Keep(writer, writer); // A vector holds only a plain wrapper of the same handle, which must keep this subclass alive.
    }

    private static void Dispatch(ProgressWriter writer, string name, string key, double[] numbers)
    {
        uint Count(int at) => unchecked((uint)(ulong)numbers[at]); // CNTK's counts wrap round too.
        PairSizeTSizeT Counts(int at) => new(Count(at), Count(at + 1));
        PairDoubleDouble Sums(int at) => new(numbers[at], numbers[at + 1]);

        switch (name)
        {
            case nameof(writer.OnWriteTrainingUpdate):
                writer.OnWriteTrainingUpdate(Counts(0), Counts(2), Sums(4), Sums(6));
                break;
            case nameof(writer.OnWriteTestUpdate):
                writer.OnWriteTestUpdate(Counts(0), Counts(2), Sums(4));
                break;
            case nameof(writer.OnTrainingUpdateEnd):
                writer.OnTrainingUpdateEnd();
                break;
            case nameof(writer.OnWriteTrainingSummary):
                writer.OnWriteTrainingSummary(Count(0), Count(1), Count(2), numbers[3], numbers[4], Count(5));
                break;
            case nameof(writer.OnWriteTestSummary):
                writer.OnWriteTestSummary(Count(0), Count(1), Count(2), numbers[3], Count(4));
                break;
            case nameof(writer.Write):
                writer.Write(key, numbers[0]);
                break;
        }
    }
}
