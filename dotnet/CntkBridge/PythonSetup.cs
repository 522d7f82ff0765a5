using Python.Runtime;

namespace CNTK.Bridge;

/// <summary>The installation that a program's first call would otherwise start, for programs that have no console.</summary>
public static class PythonSetup
{
    /// <summary>
    /// Raised for each line that the installation reports, on the thread that is waiting for it. While there is no handler,
    /// the main lines go to standard error.
    /// </summary>
    public static event Action<string>? Progress;

    internal static bool HasHandler => Progress is not null;

    /// <summary>
    /// Finds the Python that the first call would use, and creates the private environment if there is none. It does not
    /// start Python. Once everything is in place it returns at once, and after a failure it may be called again.
    /// </summary>
    /// <returns>The path of the interpreter.</returns>
    /// <exception cref="ApplicationException">There is no usable Python. The message lists what was tried, and the fix.</exception>
    public static string Install() => Search().Find().Executable;

    internal static PythonSearch Search() => new(PythonEngine.MaxSupportedVersion);

    internal static void Report(string line) => (Progress ?? Console.Error.WriteLine)(line);
}
