using System.Runtime.InteropServices;

namespace CNTK.Bridge;

/// <summary>PATH and PYTHONPATH, without the folders that another user could have written to.</summary>
internal static class SearchPath
{
    /// <summary>For the programs that we start, which search it in their turn.</summary>
    public static string ForPrograms => Join(Entries("PATH").Where(folder => Trust.Objection(folder) is null));

    /// <summary>
    /// An absolute entry is the user's own choice. What an empty or relative one means depends on the working directory,
    /// so it is checked and made absolute.
    /// </summary>
    public static string ForModules => Join(
        from entry in Entries("PYTHONPATH")
        let folder = Path.GetFullPath(Path.Combine(Environment.CurrentDirectory, entry))
        where Trust.IsAbsolute(entry) || Trust.Objection(folder) is null
        select folder);

    /// <summary>
    /// The first trusted program of that name on PATH. Given a bare name, .NET and Windows would try the
    /// program's folder and the working directory first.
    /// </summary>
    public static string? Find(string name, Action<string, string> skipped)
    {
        string file = Trust.IsWindows && !name.EndsWith(".exe", StringComparison.OrdinalIgnoreCase) ? name + ".exe" : name;
        foreach (string program in Entries("PATH").Where(Trust.IsAbsolute).Select(folder => Path.Combine(folder, file)))
        {
            if (File.Exists(program) && (Trust.IsWindows || Posix.IsExecutable(program)))
            {
                if (Trust.ObjectionToProgram(program) is not { } objection)
                {
                    return program;
                }

                skipped(program, objection);
            }
        }

        return null;
    }

    /// <summary>Gives the Python that is about to start in this process the same PYTHONPATH as its probe had.</summary>
    public static void PrepareModules()
    {
        if (Entries("PYTHONPATH").All(Trust.IsAbsolute))
        {
            return;
        }

        if (Trust.IsWindows)
        {
            _ = _wputenv_s("PYTHONPATH", ForModules);
        }
        else
        {
            Posix.SetVariable("PYTHONPATH", ForModules);
        }
    }

    private static IEnumerable<string> Entries(string variable) =>
        Environment.GetEnvironmentVariable(variable) is { Length: > 0 } list
            ? list.Split(Path.PathSeparator).Select(entry => Trust.IsWindows ? entry.Trim('"') : entry)
            : [];

    private static string Join(IEnumerable<string> folders) => string.Join(Path.PathSeparator.ToString(), folders);

    [DllImport("ucrtbase", CharSet = CharSet.Unicode, CallingConvention = CallingConvention.Cdecl)]
    [DefaultDllImportSearchPaths(DllImportSearchPath.System32)]
    private static extern int _wputenv_s(string name, string value);
}
