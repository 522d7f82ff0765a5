// Serves an image classifier over HTTP, to concurrent requests of any size. docs/guide/serving.md describes it.

using System.Buffers;
using System.ComponentModel.DataAnnotations;
using System.Net.Mime;
using Microsoft.AspNetCore.RateLimiting;

const int BestClasses = 5;

var builder = WebApplication.CreateBuilder(new WebApplicationOptions { Args = args, ContentRootPath = AppContext.BaseDirectory });

// The model is loaded before the port opens, so a server that answers is ready.
var options = new ServingOptions();
Classifier classifier;
try
{
    builder.Configuration.Bind(options);
    Validator.ValidateObject(options, new ValidationContext(options), validateAllProperties: true);
    ArgumentOutOfRangeException.ThrowIfGreaterThan(options.MinSide, options.MaxSide);
    classifier = new Classifier(options);
}
catch (Exception error) when (error is ValidationException or InvalidOperationException or ArgumentException or ApplicationException or NotSupportedException)
{
    Console.Error.WriteLine($"The server cannot start. {error.Message}");
    return 1;
}

builder.Logging.AddFilter("Microsoft.AspNetCore", LogLevel.Warning);
// Kestrel counts the framing of a chunked body too, so its limit has room to spare.
builder.WebHost.ConfigureKestrel(kestrel => kestrel.Limits.MaxRequestBodySize = 2L * options.MaxSide * options.MaxSide * Classifier.Colours);
builder.Services.AddProblemDetails().AddRequestTimeouts().AddHealthChecks();
builder.Services.AddRateLimiter(limits => limits.AddConcurrencyLimiter("images", limit => limit.PermitLimit = options.MaxRequests));

var app = builder.Build();
app.UseExceptionHandler();
app.UseStatusCodePages();
app.UseRateLimiter();
app.UseRequestTimeouts();
app.MapHealthChecks("/health");
app.MapPost("/classify", ClassifyAsync)
    .RequireRateLimiting("images")
    .WithRequestTimeout(TimeSpan.FromSeconds(options.TimeoutSeconds));
app.Run();
return 0;

// The body is the image's rows from the top, with a byte each of red, green and blue for a pixel.
async Task<IResult> ClassifyAsync(HttpRequest request, CancellationToken cancellation)
{
    if (!TryReadSide(request.Query["width"], out int width) || !TryReadSide(request.Query["height"], out int height))
    {
        return Refusal(StatusCodes.Status400BadRequest, $"Give width and height as whole numbers from {options.MinSide} to {options.MaxSide}.");
    }

    if (request.ContentType != MediaTypeNames.Application.Octet)
    {
        return Refusal(StatusCodes.Status415UnsupportedMediaType, $"Send raw RGB pixels as {MediaTypeNames.Application.Octet}.");
    }

    int size = width * height * Classifier.Colours;
    string wrongSize = $"An image of {width} x {height} must be {size} bytes.";
    if (request.ContentLength is long length && length != size)
    {
        return Refusal(StatusCodes.Status400BadRequest, wrongSize);
    }

    // A chunked body does not state its length. Room for one more byte shows if it is too long.
    using var buffer = MemoryPool<byte>.Shared.Rent(size + 1);
    try
    {
        if (await request.Body.ReadAtLeastAsync(buffer.Memory, size + 1, throwOnEndOfStream: false, cancellation) != size)
        {
            return Refusal(StatusCodes.Status400BadRequest, wrongSize);
        }
    }
    catch (BadHttpRequestException error)
    {
        return Refusal(error.StatusCode, error.Message);
    }

    IList<float> scores = await classifier.ScoreAsync(buffer.Memory[..size], width, height, cancellation);
    var predictions = scores.Select((score, index) => new Prediction(index, score));
    return Results.Ok(predictions.OrderByDescending(prediction => prediction.Score).Take(BestClasses));
}

bool TryReadSide(string? text, out int side) => int.TryParse(text, out side) && side >= options.MinSide && side <= options.MaxSide;

static IResult Refusal(int status, string detail) => Results.Problem(detail, statusCode: status);

internal sealed record Prediction(int Class, float Score);
