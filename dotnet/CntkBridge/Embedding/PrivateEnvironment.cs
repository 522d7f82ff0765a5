namespace CNTK.Bridge;

/// <summary>The Python environment that is made from the wheel beside the program. install.py does the work.</summary>
internal sealed class PrivateEnvironment
{
    private const string Setting = "CNTK_BRIDGE_ENVIRONMENTS";

    private readonly string wheel;
    private readonly string folder;
    private readonly bool isChosen;
    private bool hasWheels;

    private PrivateEnvironment(string wheel, string version)
    {
        string chosen = Environment.GetEnvironmentVariable(Setting) ?? "";
        isChosen = chosen.Length > 0;
        string home = isChosen
            ? Path.GetFullPath(chosen)
            : Path.Combine(
                Environment.GetFolderPath(Environment.SpecialFolder.LocalApplicationData, Environment.SpecialFolderOption.DoNotVerify),
                "cntk-bridge",
                "environments");

        // Two builds may have the same version. The hash is FNV-1a, because .NET's own ones need OpenSSL on Linux.
        ulong hash = 0xcbf29ce484222325;
        foreach (byte next in File.ReadAllBytes(wheel))
        {
            hash = unchecked((hash ^ next) * 0x100000001b3);
        }

        this.wheel = wheel;
        folder = Path.Combine(home, $"{version}-{hash >> 32:x8}");
    }

    /// <summary>If this folder exists, every package comes from it and no index is asked.</summary>
    public string Wheels => Path.Combine(Path.GetDirectoryName(wheel), "cntk-bridge-wheels");

    /// <summary>Null until an installation has finished, and if another user could have written it.</summary>
    public string? Interpreter => File.Exists(Marker) && Objection() is null ? File.ReadAllText(Marker) : null;

    private string Marker => Path.Combine(folder, "interpreter");

    public static PrivateEnvironment? ForCarriedWheel(string version, Action<string, string> skipped) =>
        Deployment.Find($"cntk_bridge-{version}-py3-none-any.whl", skipped) is { } wheel ? new PrivateEnvironment(wheel, version) : null;

    /// <summary>Makes the folder, and says what must be put right before anything is installed there.</summary>
    public string? Prepare()
    {
        // It is made before it is checked, so that nobody else can make it in between.
        if (!Trust.IsWindows && Trust.IsAbsolute(folder))
        {
            Posix.CreatePrivateFolder(folder);
        }

        if (Objection() is { } objection)
        {
            return $"The folder {folder} is not used, because {objection}. Set {Setting} to a folder that only this user can write.";
        }

        hasWheels = Directory.Exists(Wheels);
        return hasWheels && Trust.ObjectionBesideProgram(Wheels) is { } reason
            ? $"Nothing is installed from {Wheels}, because {reason}. Give it the owner and permissions of the program, or delete it."
            : null;
    }

    /// <summary>On success the last line of the output is the interpreter. The tools may be null.</summary>
    public Script Create(string python, string? uv, string? nvidiaSmi) =>
        Script.Run(
            "install.py",
            python,
            "-I",
            [PythonSetup.HasHandler ? "verbose" : null, wheel, hasWheels ? Wheels : null, Marker, uv, nvidiaSmi],
            PythonSetup.Report);

    // Windows trusts only certain folders, which an account without a profile lacks. So a chosen folder is accepted there.
    private string? Objection() =>
        Trust.IsWindows && isChosen ? null : Trust.Objection(folder) ?? (File.Exists(Marker) ? Trust.Objection(Marker) : null);
}
