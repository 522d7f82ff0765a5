using System.Runtime.InteropServices;

namespace CNTK.Bridge;

/// <summary>What is deployed beside the program.</summary>
internal static class Deployment
{
    private const string BundleFolder = "cntk-bridge-python";

    /// <summary>The system and processor, as a runtime identifier spells them.</summary>
    private static string Runtime =>
        $"{(Trust.IsWindows ? "win" : RuntimeInformation.IsOSPlatform(OSPlatform.OSX) ? "osx" : "linux")}-{Processor}";

    public static string Processor => RuntimeInformation.ProcessArchitecture.ToString().ToLowerInvariant();

    /// <summary>The first file or folder of that name that no other user could have changed.</summary>
    public static string? Find(string name, Action<string, string> skipped)
    {
        foreach (string path in Folders().Select(folder => Path.Combine(folder, name)).Distinct())
        {
            if (File.Exists(path) || Directory.Exists(path))
            {
                if (Trust.ObjectionBesideProgram(path) is not { } objection)
                {
                    return path;
                }

                skipped(path, objection);
            }
        }

        return null;
    }

    /// <summary>The Python that <c>dotnet publish</c> bundled. It is not probed, as a copy may have lost its execute permission.</summary>
    public static (string Executable, string Library)? BundledPython(Action<string, string> skipped)
    {
        if (Find(BundleFolder, skipped) is not { } folder)
        {
            return null;
        }

        // bundle.py writes the runtime identifier and the library's relative path.
        string manifest = Path.Combine(folder, "manifest");
        string[] lines = File.Exists(manifest) ? File.ReadAllLines(manifest) : [];
        if (lines.Length < 2 || !File.Exists(Path.Combine(folder, lines[1])))
        {
            throw new ApplicationException($"The Python in {folder} is incomplete. Publish the program again, and copy the whole folder.");
        }

        return lines[0] == Runtime
            ? (Path.Combine(folder, Trust.IsWindows ? "python.exe" : "python"), Path.GetFullPath(Path.Combine(folder, lines[1])))
            : throw new ApplicationException($"The Python in {folder} is for {lines[0]}. Publish the program with --runtime {Runtime}.");
    }

    private static IEnumerable<string> Folders()
    {
        yield return AppContext.BaseDirectory;

        // Classic ASP.NET has the program in bin, and runs a copy of the assemblies alone.
        foreach (string folder in (AppDomain.CurrentDomain.RelativeSearchPath ?? "").Split([';'], StringSplitOptions.RemoveEmptyEntries))
        {
            yield return Path.Combine(AppContext.BaseDirectory, folder);
        }

        // Scripts and notebooks load the assembly where NuGet unpacked it, and plug-ins from a folder of their own.
        if (typeof(Deployment).Assembly.Location is { Length: > 0 } assembly)
        {
            yield return Path.GetDirectoryName(assembly);
        }
    }
}
