using System.ComponentModel;
using System.Runtime.InteropServices;

namespace CNTK.Bridge;

/// <summary>Finding and loading Python on Windows.</summary>
internal static class Win32
{
    private const int SearchItsFolderAndTheSystem = 0x1100;
    private const int StringsOnly = 2;
    private const int LongestPath = 32768;

    private static readonly IntPtr[] UserAndMachineKeys = [new(unchecked((int)0x80000001)), new(unchecked((int)0x80000002))];

    /// <summary>The interpreters of that version that installers have registered (PEP 514). They need not be on PATH.</summary>
    public static IEnumerable<string> RegisteredPythons(int minor)
    {
        char[] text = new char[LongestPath];
        foreach (IntPtr root in UserAndMachineKeys)
        {
            int bytes = text.Length * sizeof(char);
            string key = $@"Software\Python\PythonCore\3.{minor}\InstallPath";
            if (RegGetValueW(root, key, "ExecutablePath", StringsOnly, IntPtr.Zero, text, ref bytes) == 0)
            {
                yield return new string(text, 0, Array.IndexOf(text, '\0'));
            }
        }
    }

    /// <summary>
    /// Loads Python's library, and returns the name by which pythonnet can then find it. pythonnet's own call takes only ANSI
    /// paths, and looks for the libraries that Python needs in the working directory but not in Python's folder.
    /// </summary>
    public static string LoadPython(string library)
    {
        if (LoadLibraryExW(library, IntPtr.Zero, SearchItsFolderAndTheSystem) == IntPtr.Zero)
        {
            var cause = new Win32Exception();
            throw new ApplicationException($"Python's library {library} could not be loaded into this process: {cause.Message}", cause);
        }

        // Extension modules expect the C++ runtime and conda's libraries where python.exe would have found them.
        string folder = Path.GetDirectoryName(library);
        foreach (string each in new[] { folder, Path.Combine(folder, "Library", "bin") }.Where(Directory.Exists))
        {
            AddDllDirectory(each);
        }

        return Path.GetFileName(library);
    }

    [DllImport("kernel32", CharSet = CharSet.Unicode, SetLastError = true)]
    private static extern IntPtr LoadLibraryExW(string path, IntPtr file, int flags);

    [DllImport("kernel32", CharSet = CharSet.Unicode)]
    private static extern IntPtr AddDllDirectory(string folder);

    [DllImport("advapi32", CharSet = CharSet.Unicode)]
    private static extern int RegGetValueW(IntPtr root, string key, string name, int flags, IntPtr type, [Out] char[] text, ref int bytes);
}
