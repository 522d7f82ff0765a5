using System.Collections;
using System.Reflection;
using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    private static readonly object SearchLock = new();

    // Python starts once and is never shut down: pythonnet cannot start it a second time.
    private static Lazy<bool>? isEmbedded;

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
        if (StartOnce())
        {
#pragma warning disable CA1816 // The state's finalizer would throw.
            GC.SuppressFinalize(Py.GIL());
#pragma warning restore CA1816
            PythonEngine.BeginAllowThreads();
        }

        threadIsReady = true;
    }

    /// <summary>Says whether this assembly started Python. A search that fails is made again by the next call.</summary>
    private static bool StartOnce()
    {
        lock (SearchLock)
        {
            if (isEmbedded is null)
            {
                (string, string)? python = PythonEngine.IsInitialized ? null : PythonSetup.Search().Find();
                isEmbedded = new(() => Start(python));
            }
        }

        return isEmbedded.Value;
    }

    private static bool Start((string, string)? python)
    {
        bool embed = python is not null;
        if (python is var (executable, library))
        {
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
        Runtime.PythonDLL = Trust.IsWindows ? Win32.LoadPython(library) : library;

        // Python finds a virtual environment from the path of its executable.
        PythonEngine.ProgramName = executable;
        PythonEngine.Initialize();
        PythonEngine.BeginAllowThreads();

        // pythonnet's own handlers take up to seconds, and can hang.
        AppDomain.CurrentDomain.ProcessExit -= PythonnetHandler("OnProcessExit");
        AppDomain.CurrentDomain.DomainUnload -= PythonnetHandler("OnDomainUnload");
    }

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
