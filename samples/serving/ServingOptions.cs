using System.ComponentModel.DataAnnotations;

/// <summary>The settings, from the command line (--MaxSide 512), the environment or appsettings.json.</summary>
internal sealed class ServingOptions
{
    /// <summary>The model's file: ONNX if its name ends in .onnx, and otherwise CNTK's format.</summary>
    [Required(ErrorMessage = "Name the model's file with --Model.")]
    public string Model { get; set; } = "";

    /// <summary>The least width and height of an image, in pixels.</summary>
    [Range(1, 8192)]
    public int MinSide { get; set; } = 32;

    /// <summary>The greatest width and height. The memory of an evaluation grows with their product.</summary>
    [Range(1, 8192)]
    public int MaxSide { get; set; } = 1024;

    /// <summary>How many evaluations run at once.</summary>
    [Range(1, 256)]
    public int Evaluations { get; set; } = 2;

    /// <summary>How many requests may be uploading, waiting or running. Each holds its image in memory.</summary>
    [Range(1, 65_536)]
    public int MaxRequests { get; set; } = 64;

    /// <summary>How long a request may take to upload its image and get its turn.</summary>
    [Range(0.1, 3600)]
    public double TimeoutSeconds { get; set; } = 30;
}
