// Runs the App.exe in a site's folder bin as classic ASP.NET would: in a domain whose base is the site, from a shadow copy.
using System;

internal static class ShadowCopyHost
{
    private static void Main(string[] args)
    {
        var setup = new AppDomainSetup
        {
            ApplicationName = "site",
            ApplicationBase = args[0],
            PrivateBinPath = "bin",
            ShadowCopyFiles = "true",
            CachePath = args[0] + "-copies",
        };
        AppDomain.CreateDomain("site", null, setup).ExecuteAssemblyByName("App");
    }
}
