// With no argument, runs every method of the classes named *Checks and prints the outcomes as JSON.
// With the name of a method of Scenarios, runs only that. tests/dotnet reads the output.
using System.Reflection;
using System.Text.Json;
using Checks;

if (args.Length > 0)
{
    return typeof(Scenarios).GetMethod(args[0])!.CreateDelegate<Func<int>>()();
}

var outcomes = new Dictionary<string, string>();
foreach (Type type in typeof(Scenarios).Assembly.GetTypes().Where(type => type.Name.EndsWith("Checks", StringComparison.Ordinal)))
{
    foreach (MethodInfo check in type.GetMethods(BindingFlags.Public | BindingFlags.Static))
    {
        outcomes[$"{type.Name}.{check.Name}"] = Outcome(check.CreateDelegate<Action>());
    }
}

Console.WriteLine(JsonSerializer.Serialize(outcomes));
return 0;

static string Outcome(Action check)
{
    try
    {
        check();
        return "passed";
    }
    catch (Exception error)
    {
        return error.ToString();
    }
}
