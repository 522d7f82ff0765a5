using System.Diagnostics;
using System.Runtime.CompilerServices;

namespace Checks;

internal static class Assert
{
    public static void True(bool condition, [CallerArgumentExpression(nameof(condition))] string text = "")
    {
        if (!condition)
        {
            throw new UnreachableException($"Not true: {text}");
        }
    }

    public static void Equal<T>(T expected, T actual) =>
        True(EqualityComparer<T>.Default.Equals(expected, actual), $"{actual} equals {expected}");

    public static void Elements<T>(T[] expected, IEnumerable<T> actual) =>
        True(expected.SequenceEqual(actual), $"[{string.Join(", ", actual)}] equals [{string.Join(", ", expected)}]");

    /// <summary>The exception must have exactly this type.</summary>
    public static T Throws<T>(Action action, [CallerArgumentExpression(nameof(action))] string text = "")
        where T : Exception
    {
        try
        {
            action();
        }
        catch (T error) when (error.GetType() == typeof(T))
        {
            return error;
        }

        throw new UnreachableException($"No {typeof(T).Name} from {text}");
    }
}
