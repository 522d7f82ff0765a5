using System.Reflection;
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

    // The first interpreter that lacked only the package. A private environment is made from it.
    private string? basePython;

    public static string RequiredVersion =>
        typeof(PythonSearch).Assembly.GetCustomAttribute<AssemblyInformationalVersionAttribute>().InformationalVersion;

    private string Versions => $"Python 3.{OldestMinor} to 3.{newest.Minor}";

    public (string Executable, string Library) Find()
    {
        if (!Environment.Is64BitProcess)
        {
            throw new ApplicationException(
                "CntkBridge needs a 64-bit process, and this one is 32-bit. In the program's project, turn off 'Prefer 32-bit' "
                + "(Prefer32Bit) or set the platform to x64. Under IIS, turn off 'Enable 32-Bit Applications'.");
        }

        string ownPython = $"install cntk-bridge {RequiredVersion} with pip into {Versions}, and set {Setting} to that interpreter.";

        // An explicit choice that does not work is an error, never a reason to run some other Python.
        if (Environment.GetEnvironmentVariable(Setting) is { Length: > 0 } chosen)
        {
            return Probe(Chosen(chosen)) ?? throw Failure($"Unset {Setting}, or {ownPython}");
        }

        if (Deployment.BundledPython(Skip) is { } bundled)
        {
            return bundled;
        }

        var environment = PrivateEnvironment.ForCarriedWheel(RequiredVersion, Skip);
        foreach (string? candidate in Candidates(environment).Distinct())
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

        if (environment.Prepare() is { } obstacle)
        {
            throw Failure(obstacle);
        }

        string? uv = basePython is null ? OnPath("uv") : SearchPath.Find("uv", Skip);

        if (basePython is null && ProbePythonOf(uv) is { } managed)
        {
            return managed;
        }

        Script install = environment.Create(
            basePython ?? throw Failure($"Install {Versions}, or uv, and put it on PATH. The rest is then installed for you."),
            uv,
            SearchPath.Find("nvidia-smi", Skip));
        if (!install.Succeeded)
        {
            Note("a private environment", install.Errors);
        }
        else if (Probe(install.Output.Last()) is { } installed)
        {
            return installed;
        }

        throw Failure(
            $"Check that pip can reach its index. Without a network, put the wheels into {environment.Wheels}. Or {ownPython}");
    }

    /// <summary>Any Python of a supported version, with or without the package, for building a bundle.</summary>
    public string FindForBuild()
    {
        IEnumerable<string?> candidates = Environment.GetEnvironmentVariable(Setting) is { Length: > 0 } chosen
            ? [Chosen(chosen)]
            : Candidates(null);
        foreach (string? candidate in candidates.Distinct())
        {
            if ((Probe(candidate)?.Executable ?? basePython) is { } python)
            {
                return python;
            }
        }

        return ProbePythonOf(OnPath("uv"))?.Executable ?? basePython ?? throw Failure($"Install {Versions}, or uv, and put it on PATH.");
    }

    private static string InterpreterIn(string environment) =>
        Trust.IsWindows ? Path.Combine(environment, "Scripts", "python.exe") : Path.Combine(environment, "bin", "python");

    private static IEnumerable<string> EnvironmentsAbove(string start)
    {
        for (DirectoryInfo? folder = new(start); folder is not null; folder = folder.Parent)
        {
            if (InterpreterIn(Path.Combine(folder.FullName, ".venv")) is var nearby && File.Exists(nearby))
            {
                yield return nearby;
            }
        }
    }

    /// <summary>In order of preference, with null for a missing one. Those that the user named are trusted; those found by searching are checked.</summary>
    private IEnumerable<string?> Candidates(PrivateEnvironment? environment)
    {
        if (Environment.GetEnvironmentVariable("VIRTUAL_ENV") is { Length: > 0 } active)
        {
            yield return Named(InterpreterIn(active));
        }

        if (Environment.GetEnvironmentVariable("CONDA_PREFIX") is { Length: > 0 } conda)
        {
            yield return Named(Trust.IsWindows ? Path.Combine(conda, "python.exe") : InterpreterIn(conda));
        }

        // A program of our own checkout was built by that checkout's Python, wherever the checkout is.
        if (AppContext.GetData("CntkBridge.Checkout") is string checkout && Trust.IsInside(AppContext.BaseDirectory, checkout))
        {
            yield return EnvironmentsAbove(checkout).FirstOrDefault(python => Trust.IsInside(python, checkout));
        }

        IEnumerable<string> nearby = new[] { AppContext.BaseDirectory, Environment.CurrentDirectory }.SelectMany(EnvironmentsAbove);
        foreach (string python in nearby.Distinct().Where(IsTrusted))
        {
            yield return python;
        }

        yield return environment?.Interpreter;
        yield return OnPath(Trust.IsWindows ? "python" : "python3");
        yield return OnPath(Trust.IsWindows ? "py" : "python");
        for (int minor = OldestMinor; minor <= newest.Minor && basePython is null; minor++)
        {
            // The registry is where py would look, and only this user and the administrators can write to it.
            foreach (string? python in Trust.IsWindows ? Win32.RegisteredPythons(minor).Select(Named) : [OnPath($"python3.{minor}")])
            {
                yield return python;
            }
        }
    }

    private string? Chosen(string python) => Path.GetFileName(python) == python ? OnPath(python) : Path.GetFullPath(python);

    private (string Executable, string Library)? ProbePythonOf(string? uv)
    {
        // uv runs the nearest .venv to see whether that will do, and on Windows any user can make one at the top of a drive.
        if (uv is null || !EnvironmentsAbove(Trust.SystemFolder).All(IsTrusted))
        {
            return null;
        }

        PythonSetup.Report("cntk-bridge: no suitable Python is installed, so uv is asked to fetch one");
        return Probe(uv, PythonOfUv);
    }

    /// <summary>A relative path means another file in each working directory, so it is checked like a search result.</summary>
    private string? Named(string python) =>
        Trust.IsAbsolute(python) || IsTrusted(Path.GetFullPath(python)) ? Path.GetFullPath(python) : null;

    private string? OnPath(string name)
    {
        string? program = SearchPath.Find(name, Skip);
        if (program is null)
        {
            Note(name, "there is no such program");
        }

        return program;
    }

    private bool IsTrusted(string python)
    {
        string? objection = Trust.ObjectionToProgram(python);
        if (objection is not null)
        {
            Skip(python, objection);
        }

        return objection is null;
    }

    /// <summary>Asks the interpreter itself, in a process of its own: a broken Python would kill this one.</summary>
    private (string Executable, string Library)? Probe(string? program, string options = "")
    {
        if (program is null)
        {
            return null;
        }

        var probe = Script.Run("probe.py", program, options, [RequiredVersion, $"{newest.Minor}", Deployment.Processor]);
        if (probe.Output.Length >= 2)
        {
            string executable = probe.Output[probe.Output.Length - 2];
            string library = probe.Output.Last();
            if (probe.Succeeded)
            {
                return (executable, library);
            }

            basePython ??= executable;
        }

        Note(program, probe.Errors.Length > 0 ? probe.Errors : "it does not answer as Python does");
        return null;
    }

    private void Skip(string what, string objection) => Note(what, $"it was passed over, because {objection}");

    private void Note(string what, string problem) =>
        tried.Append("  ").Append(what).Append(": ").AppendLine(problem.Replace("\n", "\n    "));

    private ApplicationException Failure(string fix) => new($"No usable Python was found. Tried:{Environment.NewLine}{tried}{fix}");
}
