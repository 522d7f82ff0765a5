namespace CNTK.Bridge;

/// <summary>The Python environment that is made from the wheel beside the program. install.py does the work.</summary>
internal sealed class PrivateEnvironment
{
    private readonly string wheel;
    private readonly string folder;

    private PrivateEnvironment(string wheel, string version)
    {
        string home = Environment.GetEnvironmentVariable("CNTK_BRIDGE_ENVIRONMENTS") is { Length: > 0 } chosen
            ? Path.GetFullPath(chosen)
            : Path.Combine(
                Environment.GetFolderPath(Environment.SpecialFolder.LocalApplicationData, Environment.SpecialFolderOption.DoNotVerify),
                "cntk-bridge",
                "environments");

        // Two builds may bear one version. The hash is FNV-1a, because .NET's own ones need OpenSSL on Linux.
        ulong hash = 0xcbf29ce484222325;
        foreach (byte next in File.ReadAllBytes(wheel))
        {
            hash = unchecked((hash ^ next) * 0x100000001b3);
        }

        (this.wheel, folder) = (wheel, Path.Combine(home, $"{version}-{hash >> 32:x8}"));
    }

    /// <summary>If this folder exists, every package comes from it and no index is asked.</summary>
    public string Wheels => Path.Combine(Path.GetDirectoryName(wheel), "cntk-bridge-wheels");

    /// <summary>Null until an installation has finished.</summary>
    public string? Interpreter => File.Exists(Marker) ? File.ReadAllText(Marker) : null;

    private string Marker => Path.Combine(folder, "interpreter");

    /// <summary>Scripts and notebooks load the assembly where NuGet unpacked it, and the wheel is there too.</summary>
    public static PrivateEnvironment? ForCarriedWheel(string version) =>
        new[] { AppContext.BaseDirectory + Path.DirectorySeparatorChar, typeof(PrivateEnvironment).Assembly.Location }
            .Where(path => path.Length > 0)
            .Select(path => Path.Combine(Path.GetDirectoryName(path), $"cntk_bridge-{version}-py3-none-any.whl"))
            .Where(File.Exists)
            .Select(wheel => new PrivateEnvironment(wheel, version))
            .FirstOrDefault();

    /// <summary>On success the last line of the output is the interpreter.</summary>
    public Script Create(string python) => Script.Run("install.py", python, "-I", [wheel, Wheels, Marker], Console.Error);
}
