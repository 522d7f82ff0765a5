/// <summary>The command line.</summary>
internal sealed record Options(string? Ratings = null, string Output = "ncf.model", int Epochs = 40, string? Checkpoint = null)
{
    private static readonly Options Defaults = new();

    private static readonly string Usage = $"""
        usage: ncf [RATINGS] [OPTIONS]

        Neural collaborative filtering on a MovieLens file.

          RATINGS            u.data, ratings.dat, ratings.csv or a .inter file (generated data)
          --output FILE      where to keep the best model ({Defaults.Output})
          --epochs N         the most passes over the ratings ({Defaults.Epochs})
          --checkpoint FILE  save here after every epoch, and carry on from here if it exists
        """;

    public static Options Parse(string[] arguments)
    {
        if (arguments.Contains("--help") || arguments.Contains("-h"))
        {
            Console.WriteLine(Usage);
            Environment.Exit(0);
        }

        var rest = new Queue<string>(arguments.SelectMany(text => text.StartsWith('-') ? text.Split('=', 2) : [text]));
        Options options = Defaults;
        while (rest.TryDequeue(out string? name))
        {
            string Text() => rest.TryDequeue(out string? text) ? text : throw new ArgumentException($"{name} needs a value");

            options = name switch
            {
                "--output" => options with { Output = Text() },
                "--checkpoint" => options with { Checkpoint = Text() },
                "--epochs" => int.TryParse(Text(), out int epochs) && epochs > 0
                    ? options with { Epochs = epochs }
                    : throw new ArgumentException("--epochs must be a whole number above 0"),
                _ when !name.StartsWith('-') && options.Ratings is null => options with { Ratings = name },
                _ => throw new ArgumentException($"unrecognised argument {name}; try --help"),
            };
        }

        return options;
    }
}
