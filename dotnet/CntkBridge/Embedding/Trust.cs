using System.ComponentModel;
using System.Runtime.InteropServices;

namespace CNTK.Bridge;

/// <summary>
/// Checks that no other user could have planted a file that a search found. Each check returns the reason to
/// distrust the file, or null. cntk_bridge/trust.py has the same rule for programs that Python looks for.
/// </summary>
internal static class Trust
{
    private const int MaxLinks = 40;
    private const uint MacAdministrators = 80;

    public static bool IsWindows => RuntimeInformation.IsOSPlatform(OSPlatform.Windows);

    /// <summary>Where the programs that we start run. They read settings from there and above, so no user may write there.</summary>
    public static string SystemFolder => IsWindows ? Environment.SystemDirectory : "/";

    /// <summary>Checks a file or folder, every folder that leads to it, and the targets of links on the way.</summary>
    public static string? Objection(string path)
    {
        if (!IsAbsolute(path))
        {
            return "it depends on the working directory";
        }

        try
        {
            return IsWindows ? ObjectionToPlace(Path.GetFullPath(path)) : ObjectionToOwners(path);
        }
        catch (Win32Exception error)
        {
            return $"its owner cannot be read ({error.Message})";
        }
    }

    /// <summary>Also checks what a Python reads as it starts: its folder, and the packages of its virtual environment.</summary>
    public static string? ObjectionToProgram(string program)
    {
        string folder = Path.GetDirectoryName(program);
        string prefix = Path.GetDirectoryName(folder) ?? folder;
        string settings = Path.Combine(prefix, "pyvenv.cfg");
        string libraries = Path.Combine(prefix, "lib");
        IEnumerable<string> Parts()
        {
            yield return folder;
            yield return program;
            if (IsWindows || !File.Exists(settings))
            {
                yield break;
            }

            yield return prefix;
            yield return settings;
            foreach (string packages in Entries(libraries, "python*").Select(version => Path.Combine(version, "site-packages")))
            {
                yield return packages;
                foreach (string entry in Entries(packages, "*.pth").Concat(Entries(packages, "cntk_bridge")))
                {
                    yield return entry;
                }
            }
        }

        return First(Parts().Select(Objection));
    }

    /// <summary>
    /// Checks a file, or a folder of files, beside the program. It may be as writable as this assembly, because whoever
    /// can change the assembly controls the program anyway. That lets one account deploy a program and another run it.
    /// Nothing is checked on Windows, which itself loads code from the program's folder.
    /// </summary>
    public static string? ObjectionBesideProgram(string path)
    {
        if (IsWindows)
        {
            return null;
        }

        // A program in a single file has no assembly on disk.
        string own = typeof(Trust).Assembly.Location is { Length: > 0 } assembly ? assembly : AppContext.BaseDirectory;
        Posix.Status program = Posix.StatusOf(own)!;
        int programMode = program.IsLink || program.IsSticky ? 0 : program.Mode;
        string? Check(string each)
        {
            Posix.Status status = Posix.StatusOf(each)!;
            int extraWriters = status.IsLink ? 0 : status.Mode & ~programMode & (Posix.GroupWrite | Posix.OthersWrite);
            return status.Owner == program.Owner && extraWriters == 0 ? null
                : status.IsLink ? Objection(each)
                : ObjectionToEntry(each, status, isLast: true);
        }

        return Check(path) ?? First(Entries(path, "*").Select(Check));
    }

    public static bool IsInside(string path, string folder)
    {
        string WithSeparator(string each) => each.TrimEnd(Path.DirectorySeparatorChar) + Path.DirectorySeparatorChar;

        return folder.Length > 0
            && WithSeparator(path).StartsWith(WithSeparator(folder), IsWindows ? StringComparison.OrdinalIgnoreCase : StringComparison.Ordinal);
    }

    /// <summary>Unlike <see cref="Path.IsPathRooted"/>, this is false for Windows' <c>\tools</c> and <c>C:tools</c>.</summary>
    public static bool IsAbsolute(string path) =>
        path.IndexOfAny(Path.GetInvalidPathChars()) < 0 && Path.IsPathRooted(path) && (!IsWindows || Path.GetPathRoot(path).Length > 2);

    private static string? First(IEnumerable<string?> objections) => objections.FirstOrDefault(objection => objection is not null);

    private static string[] Entries(string folder, string pattern)
    {
        try
        {
            return Directory.Exists(folder) ? Directory.GetFileSystemEntries(folder, pattern) : [];
        }
        catch (UnauthorizedAccessException)
        {
            return []; // Python cannot read them either.
        }
    }

    /// <summary>By default any user may write to a new folder of a drive, and to parts of the Windows folder, but not to these.</summary>
    private static string? ObjectionToPlace(string path)
    {
        Environment.SpecialFolder[] trees =
        [
            Environment.SpecialFolder.UserProfile,
            Environment.SpecialFolder.LocalApplicationData,
            Environment.SpecialFolder.ProgramFiles,
            Environment.SpecialFolder.ProgramFilesX86,
        ];
        string[] system = [Environment.GetFolderPath(Environment.SpecialFolder.Windows), Environment.SystemDirectory];
        string folder = Directory.Exists(path) ? path.TrimEnd(Path.DirectorySeparatorChar) : Path.GetDirectoryName(path);
        return trees.Any(tree => IsInside(path, Environment.GetFolderPath(tree))) || system.Contains(folder, StringComparer.OrdinalIgnoreCase)
            ? null
            : $"{path} is outside your profile and Program Files";
    }

    /// <summary>Resolves the path one name at a time, as the system does, and checks each entry on the way.</summary>
    private static string? ObjectionToOwners(string path)
    {
        var names = new Stack<string>();
        void Push(string text)
        {
            foreach (string name in Enumerable.Reverse(text.Split('/')).Where(name => name is not ("" or ".")))
            {
                names.Push(name);
            }
        }

        Push(path);
        string reached = "/";
        int links = 0;
        while (names.Count > 0)
        {
            string name = names.Pop();
            string next = name == ".." ? Path.GetDirectoryName(reached) ?? reached : Path.Combine(reached, name);
            if (Posix.StatusOf(next) is not { } status || links > MaxLinks)
            {
                return $"{next} does not exist";
            }

            if (ObjectionToEntry(next, status, isLast: names.Count == 0) is { } objection)
            {
                return objection;
            }

            if (status.IsLink)
            {
                string target = Posix.TargetOf(next);
                Push(target);
                reached = Path.IsPathRooted(target) ? "/" : reached;
                links++;
            }
            else
            {
                reached = next;
            }
        }

        return null;
    }

    private static string? ObjectionToEntry(string path, Posix.Status status, bool isLast)
    {
        if (status.Owner != 0 && status.Owner != Posix.User)
        {
            return $"{path} belongs to another user";
        }

        bool isOpen = (status.Mode & Posix.OthersWrite) != 0
            || ((status.Mode & Posix.GroupWrite) != 0 && (Posix.HasAcl(path) || !IsOwnOrAdministrators(status.Group)));
        return isOpen && !status.IsLink && (isLast || !status.IsSticky) ? $"other users can write to {path}" : null;
    }

    // Homebrew and /Applications let macOS's administrators write.
    private static bool IsOwnOrAdministrators(uint group) =>
        Posix.IsPrivateGroup(group) || (group == MacAdministrators && RuntimeInformation.IsOSPlatform(OSPlatform.OSX));
}
