using System.Diagnostics;
using BuildTool;
using CNTK.Bridge;

try
{
    switch (args)
    {
        case ["forwarders", string folder]:
            Forwarders.Write(folder);
            return 0;
        case ["retarget", string list, string folder]:
            CompileReferences.Retarget(File.ReadAllLines(list), folder);
            return 0;
        case ["bundle", .. string[] arguments]:
            string script = Path.Combine(AppContext.BaseDirectory, "bundle.py");
            using (var python = Process.Start(PythonSetup.Search().FindForBuild(), ["-I", "-X", "utf8", script, .. arguments]))
            {
                python.WaitForExit();
                return python.ExitCode;
            }

        default:
            Console.Error.WriteLine("usage: forwarders FOLDER | retarget LIST FOLDER | bundle WHEEL RUNTIME EXTRAS CHANNEL FOLDER");
            return 2;
    }
}
catch (ApplicationException error)
{
    Console.Error.WriteLine(error.Message);
    return 1;
}
