using System.Collections;
using System.Reflection;
using System.Runtime.InteropServices;
using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    private const int SearchItsFolderAndTheSystem = 0x1100;

    // Python starts once and is never shut down: pythonnet cannot start it a second time.
    private static readonly Lazy<bool> IsEmbedded = new(Start);

    [ThreadStatic]
    private static bool threadIsReady;

    private static Native.Gil TakeGil()
    {
        if (!threadIsReady)
        {
            PrepareThread();
        }

        return new Native.Gil();
    }

    /// <summary>
    /// Gives this thread a Python state that is never released. Without one, every call builds and destroys
    /// its own, which is slow and wipes <c>threading.local</c>.
    /// </summary>
    private static void PrepareThread()
    {
        // A Python host may be holding the GIL on this thread, and it is not ours to release.
        if (IsEmbedded.Value)
        {
#pragma warning disable CA1816 // The state's finalizer would throw.
            GC.SuppressFinalize(Py.GIL());
#pragma warning restore CA1816
            PythonEngine.BeginAllowThreads();
        }

        threadIsReady = true;
    }

    private static bool Start()
    {
        bool embed = !PythonEngine.IsInitialized;
        if (embed)
        {
            (string executable, string library) = new PythonSearch(PythonEngine.MaxSupportedVersion).Find();
            Embed(executable, library);
        }

        using (Py.GIL())
        {
            try
            {
                if (embed)
                {
                    ShareSettings();
                }

                PyObject interop = Py.Import("cntk_bridge.interop");
                interop.InvokeMethod("connect", new PyString(PythonSearch.RequiredVersion), embed.ToPython());
                Native.Connect(interop);
            }
            catch (PythonException error)
            {
                throw new ApplicationException($"Python could not load cntk-bridge: {error.Message}", error);
            }
        }

        if (embed)
        {
            AppDomain.CurrentDomain.ProcessExit += (_, _) => Call("cntk_bridge.interop.finish");
        }

        return embed;
    }

    private static void Embed(string executable, string library)
    {
        SearchPath.PrepareModules();
        Utf8Locale.Prepare(library);
        if (Trust.IsWindows)
        {
            // pythonnet's own call would look for the libraries that Python needs in the working directory too.
            LoadLibraryExW(library, IntPtr.Zero, SearchItsFolderAndTheSystem);
        }

        Runtime.PythonDLL = library;

        // Python finds a virtual environment from the path of its executable.
        PythonEngine.ProgramName = executable;
        PythonEngine.Initialize();
        PythonEngine.BeginAllowThreads();

        // pythonnet's own handlers take up to seconds, and can hang.
        AppDomain.CurrentDomain.ProcessExit -= PythonnetHandler("OnProcessExit");
        AppDomain.CurrentDomain.DomainUnload -= PythonnetHandler("OnDomainUnload");
    }

    [DllImport("kernel32", CharSet = CharSet.Unicode)]
    private static extern IntPtr LoadLibraryExW(string path, IntPtr file, int flags);

    private static EventHandler PythonnetHandler(string name) =>
        (EventHandler)typeof(PythonEngine).GetMethod(name, BindingFlags.Static | BindingFlags.NonPublic)
            .CreateDelegate(typeof(EventHandler));

    /// <summary>Outside Windows, variables that the program set itself exist only in .NET's copy of the environment.</summary>
    private static void ShareSettings()
    {
        foreach (DictionaryEntry variable in Environment.GetEnvironmentVariables())
        {
            if (variable.Key is string name && name.StartsWith("CNTK_BRIDGE_", StringComparison.Ordinal))
            {
                Global("os.environ").SetItem(name, new PyString((string)variable.Value));
            }
        }
    }
}
