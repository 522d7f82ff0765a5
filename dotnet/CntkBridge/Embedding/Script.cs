using System.ComponentModel;
using System.Diagnostics;
using System.Text;

namespace CNTK.Bridge;

/// <summary>How one of this assembly's Python scripts ended, in a process of its own.</summary>
internal sealed class Script(bool succeeded, string[] output, string errors)
{
    public bool Succeeded { get; } = succeeded;

    public string[] Output { get; } = output;

    public string Errors { get; } = errors;

    /// <summary>The script goes to standard input and its arguments into the environment, so nothing needs quoting.</summary>
    /// <remarks>It never sees our working directory, where Python, pyenv, uv and pip would find modules and settings.</remarks>
    public static Script Run(string name, string program, string options, string?[] arguments, Action<string>? progress = null)
    {
        var start = new ProcessStartInfo(program, $"{options} -X utf8 -")
        {
            WorkingDirectory = Trust.SystemFolder,
            UseShellExecute = false,
            CreateNoWindow = true,
            RedirectStandardInput = true,
            RedirectStandardOutput = true,
            RedirectStandardError = true,
            StandardOutputEncoding = Encoding.UTF8,
            StandardErrorEncoding = Encoding.UTF8,
        };
        start.EnvironmentVariables.Remove("PYTHONIOENCODING");
        start.EnvironmentVariables["PATH"] = SearchPath.ForPrograms;
        start.EnvironmentVariables["PYTHONPATH"] = SearchPath.ForModules;
        start.EnvironmentVariables["CNTK_BRIDGE_SCRIPT_ARGUMENTS"] = string.Join("\n", arguments);
        try
        {
            using Process process = Process.Start(start);
            Send(name, process);

            // The output is a few short lines, so it cannot fill its pipe while the errors are read.
            var errors = new StringBuilder();
            while (process.StandardError.ReadLine() is { } line)
            {
                errors.AppendLine(line);
                progress?.Invoke(line);
            }

            string[] output = process.StandardOutput.ReadToEnd().Split(['\r', '\n'], StringSplitOptions.RemoveEmptyEntries);
            process.WaitForExit();
            return new Script(process.ExitCode == 0, output, errors.ToString().Trim());
        }
        catch (Win32Exception error)
        {
            // The error's own message differs between runtimes, and repeats the path.
            return new Script(false, [], error.NativeErrorCode == 2 ? "there is no such program" : error.Message);
        }
    }

    private static void Send(string name, Process process)
    {
        try
        {
            using Stream script = typeof(Script).Assembly.GetManifestResourceStream(name);
            using Stream input = process.StandardInput.BaseStream;
            script.CopyTo(input);
        }
        catch (IOException)
        {
            // It ended before reading the script, and its error output says why.
        }
    }
}
