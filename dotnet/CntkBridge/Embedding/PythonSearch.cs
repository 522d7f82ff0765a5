using System.Reflection;
using System.Runtime.InteropServices;
using System.Text;

namespace CNTK.Bridge;

/// <summary>Finds, or has installed, a Python that can be embedded and has the matching version of cntk-bridge.</summary>
/// <param name="newest">The last version of Python that can be embedded.</param>
internal sealed class PythonSearch(Version newest)
{
    private const string Setting = "CNTK_BRIDGE_PYTHON";
    private const int OldestMinor = 11;

    // Only a Python that uv manages is sure to have a shared library.
    private const string PythonOfUv = "run --no-project --managed-python --python 3.13 python";

    private readonly StringBuilder tried = new();

    // The first interpreter that lacked only the package.
    private string? foundation;

    public static string RequiredVersion =>
        typeof(PythonSearch).Assembly.GetCustomAttribute<AssemblyInformationalVersionAttribute>().InformationalVersion;

    private static bool IsWindows => RuntimeInformation.IsOSPlatform(OSPlatform.Windows);

    private string Versions => $"Python 3.{OldestMinor} to 3.{newest.Minor}";

    public (string Executable, string Library) Find()
    {
        string ownPython = $"install cntk-bridge {RequiredVersion} with pip into {Versions}, and set {Setting} to that interpreter.";

        // An explicit choice that does not work is an error, never a reason to run some other Python.
        if (Environment.GetEnvironmentVariable(Setting) is { Length: > 0 } chosen)
        {
            return Probe(chosen) ?? throw Failure($"Unset {Setting}, or {ownPython}");
        }

        var environment = PrivateEnvironment.ForCarriedWheel(RequiredVersion);
        foreach (string candidate in Candidates(environment).Distinct())
        {
            if (Probe(candidate) is { } found)
            {
                return found;
            }
        }

        if (environment is null)
        {
            throw Failure($"The wheel of cntk-bridge is not in {AppContext.BaseDirectory}. Deploy it there, or {ownPython}");
        }

        if (foundation is null)
        {
            Console.Error.WriteLine("cntk-bridge: no suitable Python is installed, so uv is asked to fetch one");
            if (Probe("uv", PythonOfUv) is { } managed)
            {
                return managed;
            }
        }

        Script install = environment.Create(
            foundation ?? throw Failure($"Install {Versions}, or uv, and put it on PATH. The rest is then installed for you."));
        if (!install.Succeeded)
        {
            Note("a private environment", install.Errors);
        }

        return (install.Succeeded ? Probe(install.Output.Last()) : null) ?? throw Failure(
            $"Check that pip can reach its index. Without a network, put the wheels into {environment.Wheels}. Or {ownPython}");
    }

    private static string InterpreterIn(string environment) =>
        IsWindows ? Path.Combine(environment, "Scripts", "python.exe") : Path.Combine(environment, "bin", "python");

    private IEnumerable<string> Candidates(PrivateEnvironment? environment)
    {
        if (Environment.GetEnvironmentVariable("VIRTUAL_ENV") is { Length: > 0 } active)
        {
            yield return InterpreterIn(active);
        }

        if (Environment.GetEnvironmentVariable("CONDA_PREFIX") is { Length: > 0 } conda)
        {
            yield return IsWindows ? Path.Combine(conda, "python.exe") : InterpreterIn(conda);
        }

        foreach (string start in new[] { AppContext.BaseDirectory, Environment.CurrentDirectory })
        {
            for (DirectoryInfo? folder = new(start); folder is not null; folder = folder.Parent)
            {
                string nearby = InterpreterIn(Path.Combine(folder.FullName, ".venv"));
                if (File.Exists(nearby))
                {
                    yield return nearby;
                }
            }
        }

        if (environment?.Interpreter is { } finished)
        {
            yield return finished;
        }

        yield return IsWindows ? "python" : "python3";
        yield return IsWindows ? "py" : "python";
        for (int minor = OldestMinor; minor <= newest.Minor && foundation is null && !IsWindows; minor++)
        {
            yield return $"python3.{minor}";
        }
    }

    /// <summary>Asks the interpreter itself, in a process of its own: a broken Python would kill this one.</summary>
    private (string, string)? Probe(string command, string options = "")
    {
        var probe = Script.Run("probe.py", command, options, [RequiredVersion, $"{newest.Minor}", $"{8 * IntPtr.Size}"]);
        if (probe.Output.Length >= 2)
        {
            (string executable, string library) = (probe.Output[probe.Output.Length - 2], probe.Output.Last());
            if (probe.Succeeded)
            {
                return (executable, library);
            }

            foundation ??= executable;
        }

        Note(command, probe.Errors.Length > 0 ? probe.Errors : "it does not answer as Python does");
        return null;
    }

    private void Note(string what, string problem) =>
        tried.Append("  ").Append(what).Append(": ").AppendLine(problem.Replace("\n", "\n    "));

    private ApplicationException Failure(string fix) => new($"No usable Python was found. Tried:{Environment.NewLine}{tried}{fix}");
}
