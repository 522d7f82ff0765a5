using System.Runtime.InteropServices;

namespace CNTK.Bridge;

/// <summary>
/// With no locale set, an embedded Python on Linux takes paths for ASCII. Pre-initialising it as the
/// <c>python</c> command does selects UTF-8 instead. Windows and macOS always use Unicode paths.
/// </summary>
internal static class Utf8Locale
{
    private const int LoadNowAndGlobally = 0x102;

    // More room than a PyPreConfig needs in any version.
    private const int ConfigFields = 64;

    private delegate void InitConfig([In, Out] int[] config);

    private delegate Status PreInitialize(int[] config);

    public static void Prepare(string libraryPath)
    {
        if (!RuntimeInformation.IsOSPlatform(OSPlatform.Linux))
        {
            return;
        }

        IntPtr library = dlopen(Posix.CString(libraryPath), LoadNowAndGlobally);
        if (library == IntPtr.Zero)
        {
            throw new ApplicationException($"Python's library {libraryPath} could not be loaded into this process.");
        }

        int[] config = new int[ConfigFields];
        Function<InitConfig>(library, "PyPreConfig_InitPythonConfig")(config);
        Status status = Function<PreInitialize>(library, "Py_PreInitialize")(config);
        if (status.Kind != 0)
        {
            throw new ApplicationException($"Python could not start: {Marshal.PtrToStringAnsi(status.Message)}");
        }
    }

    private static T Function<T>(IntPtr library, string name) =>
        Marshal.GetDelegateForFunctionPointer<T>(dlsym(library, Posix.CString(name)));

    [DllImport("libdl.so.2")]
    private static extern IntPtr dlopen(byte[] path, int flags);

    [DllImport("libdl.so.2")]
    private static extern IntPtr dlsym(IntPtr library, byte[] name);

    /// <summary>Python's <c>PyStatus</c>.</summary>
    [StructLayout(LayoutKind.Sequential)]
    private struct Status
    {
        public int Kind;
        public IntPtr Function;
        public IntPtr Message;
        public int ExitCode;
    }
}
