namespace CNTK.Bridge;

/// <summary>For a Python program that loads .NET assemblies. <c>cntk_bridge.hosting.load</c> calls this.</summary>
public static class PythonHost
{
    /// <summary>
    /// From now on an object of cntk_bridge arrives in .NET as the CNTK class of that name, and goes back as itself.
    /// </summary>
    public static void ShareObjects() => Interpreter.ShareObjects();
}
