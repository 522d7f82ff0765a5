using System.ComponentModel;
using System.Diagnostics;
using System.Reflection;
using System.Runtime.InteropServices;
using System.Text;

namespace CNTK.Bridge;

/// <summary>A Python that has the matching version of cntk-bridge and a library that can be embedded.</summary>
internal sealed class PythonInstallation(string executable, string library)
{
    private const string Setting = "CNTK_BRIDGE_PYTHON";

    public static string RequiredVersion =>
        typeof(PythonInstallation).Assembly.GetCustomAttribute<AssemblyInformationalVersionAttribute>().InformationalVersion;

    public string Executable { get; } = executable;

    public string Library { get; } = library;

    private static bool IsWindows => RuntimeInformation.IsOSPlatform(OSPlatform.Windows);

    public static PythonInstallation Find()
    {
        var tried = new StringBuilder();
        foreach (string candidate in Candidates().Distinct())
        {
            if (Probe(candidate, out string problem) is { } found)
            {
                return found;
            }

            tried.Append("  ").Append(candidate).Append(": ").AppendLine(problem);
        }

        throw new ApplicationException(
            $"No usable Python was found. Tried:{Environment.NewLine}{tried}Install cntk-bridge {RequiredVersion} "
            + $"with pip into Python 3.11 or newer, and set {Setting} to that interpreter.");
    }

    private static IEnumerable<string> Candidates()
    {
        // An explicit choice that does not work is an error, never a reason to run some other Python.
        if (Environment.GetEnvironmentVariable(Setting) is { Length: > 0 } chosen)
        {
            yield return chosen;
            yield break;
        }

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

        yield return IsWindows ? "python" : "python3";
    }

    private static string InterpreterIn(string environment) =>
        IsWindows ? Path.Combine(environment, "Scripts", "python.exe") : Path.Combine(environment, "bin", "python");

    /// <summary>Asks the interpreter itself, in a process of its own: a broken Python would kill this one.</summary>
    private static PythonInstallation? Probe(string command, out string problem)
    {
        var start = new ProcessStartInfo(command, $"-X utf8 - {RequiredVersion}")
        {
            UseShellExecute = false,
            CreateNoWindow = true,
            RedirectStandardInput = true,
            RedirectStandardOutput = true,
            RedirectStandardError = true,
            StandardOutputEncoding = Encoding.UTF8,
            StandardErrorEncoding = Encoding.UTF8,
        };
        start.EnvironmentVariables.Remove("PYTHONIOENCODING");
        try
        {
            using Process process = Process.Start(start);
            SendScript(process);

            // The answer is two short lines, so it cannot fill its pipe while the errors are read.
            problem = process.StandardError.ReadToEnd().Trim();
            string[] lines = process.StandardOutput.ReadToEnd().Split(['\r', '\n'], StringSplitOptions.RemoveEmptyEntries);
            process.WaitForExit();
            if (process.ExitCode == 0 && lines.Length >= 2)
            {
                return new PythonInstallation(lines[lines.Length - 2], lines[lines.Length - 1]);
            }

            problem = problem.Length > 0 ? problem : "it does not answer as Python does";
        }
        catch (Win32Exception error)
        {
            problem = error.Message;
        }

        return null;
    }

    private static void SendScript(Process process)
    {
        try
        {
            using Stream script = typeof(PythonInstallation).Assembly.GetManifestResourceStream("probe.py");
            using Stream input = process.StandardInput.BaseStream;
            script.CopyTo(input);
        }
        catch (IOException)
        {
            // It ended before reading the script, and its error output says why.
        }
    }
}
