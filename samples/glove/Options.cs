using System.Globalization;
using System.Numerics;

/// <summary>The command line.</summary>
internal sealed record Options(
    string Corpus,
    string Output = "vectors.txt",
    int Dim = 50,
    int Window = 15,
    double XMax = 10,
    int MinCount = 5,
    int Epochs = 15,
    string? Checkpoint = null,
    bool Mpi = false,
    string? Device = null)
{
    private static readonly Options Defaults = new(Path.Combine(AppContext.BaseDirectory, "state-of-the-union.txt.gz"));

    private static readonly string Usage = $"""
        usage: glove [CORPUS] [OPTIONS]

        Train GloVe word vectors on a text file.

          CORPUS            UTF-8 text, plain or .gz (State of the Union addresses)
          --output FILE     where to write the vectors ({Defaults.Output})
          --dim N           numbers in a vector ({Defaults.Dim})
          --window N        words of context on each side ({Defaults.Window})
          --x-max X         the count at which a pair has full weight ({Defaults.XMax})
          --min-count N     rarer words are left out ({Defaults.MinCount})
          --epochs N        passes over the pairs ({Defaults.Epochs})
          --checkpoint FILE save to this file after each epoch, and resume from it if it exists
          --mpi             share the work among the processes that mpirun starts
          --device cpu|gpu  where to train (the GPU if there is one)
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
        bool hasCorpus = false;
        while (rest.TryDequeue(out string? name))
        {
            string Text() => rest.TryDequeue(out string? text) ? text : throw new ArgumentException($"{name} needs a value");

            options = name switch
            {
                "--output" => options with { Output = Text() },
                "--dim" => options with { Dim = Positive<int>(name, Text()) },
                "--window" => options with { Window = Positive<int>(name, Text()) },
                "--x-max" => options with { XMax = Positive<double>(name, Text()) },
                "--min-count" => options with { MinCount = Positive<int>(name, Text()) },
                "--epochs" => options with { Epochs = Positive<int>(name, Text()) },
                "--checkpoint" => options with { Checkpoint = Text() },
                "--mpi" => options with { Mpi = true },
                "--device" => options with { Device = Text() },
                _ when !name.StartsWith('-') && !hasCorpus => options with { Corpus = name },
                _ => throw new ArgumentException($"unrecognised argument {name}; try --help"),
            };
            hasCorpus |= !name.StartsWith('-');
        }

        return options.Device is null or "cpu" or "gpu"
            ? options
            : throw new ArgumentException($"--device must be cpu or gpu, not {options.Device}");
    }

    private static T Positive<T>(string name, string text)
        where T : struct, INumber<T> =>
        T.TryParse(text, NumberStyles.Float, CultureInfo.InvariantCulture, out T number) && number > T.Zero && T.IsFinite(number)
            ? number
            : throw new ArgumentException($"{name} must be a {(number is int ? "whole " : "")}number above 0, not {text}");
}
