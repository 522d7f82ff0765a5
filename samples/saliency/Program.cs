// Draw saliency maps and adversarial images for a classifier. saliency.py is the same program in Python.

using CNTK;

const string Usage = "usage: saliency MODEL [FOLDER]";
const string FashionMnist = "/usr/share/datasets/fashion-mnist"; // from Debian's dataset-fashion-mnist
const int Tested = 500, Drawn = 12; // images
const float Epsilon = 0.05f; // how far the attack moves each pixel, which is from 0 to 1
const int Zoom = 3;
var device = DeviceDescriptor.UseDefaultDevice();

try
{
    Run();
    return 0;
}
catch (Exception failure) when (failure is ApplicationException or ArgumentException or IOException or InvalidDataException or UnauthorizedAccessException)
{
    Console.Error.WriteLine($"saliency: {failure.Message}");
    return 1;
}

void Run()
{
    if (args.Length is not (1 or 2))
    {
        throw new ArgumentException(Usage);
    }

    var test = Idx.ReadImages(args.ElementAtOrDefault(1) ?? FashionMnist, "t10k");
    var (width, height) = (test.Shape[0], test.Shape[1]);
    int[] labels = [.. test.Labels.Take(Tested)];
    float[] pixels = test.Pixels[..(labels.Length * width * height)];

    // Only an input that asks for a gradient has one, so the saved model's input is replaced.
    var saved = Function.Load(args[0], device);
    var image = CNTKLib.InputVariable(test.Shape, DataType.Float, true, "image");
    var model = saved.Clone(ParameterCloningMethod.Share, new Dictionary<Variable, Variable> { [saved.Arguments[0]] = image });
    var label = Variable.InputVariable(model.Output.Shape, DataType.Float, "label", isSparse: true);
    var oneHots = Value.CreateBatch<float>(label.Shape[0], labels, device);

    // For the test images' pixels. Dropout is off, as it is when the model is used.
    IList<IList<float>> Gradient(Function root)
    {
        var gradients = new Dictionary<Variable, Value> { [image] = null! };
        var arguments = new Dictionary<Variable, Value> { [image] = Value.CreateBatch(test.Shape, pixels, device), [label] = oneHots };
        root.Gradients(arguments, gradients, new Dictionary<Variable, Value>(), device, training: false);
        return gradients[image].GetDenseData<float>(image);
    }

    double Accuracy(float[] data)
    {
        var evaluator = CNTKLib.CreateEvaluator(CNTKLib.ClassificationError(model, label));
        var arguments = new UnorderedMapVariableValuePtr { [image] = Value.CreateBatch(test.Shape, data, device), [label] = oneHots };
        return 100 * (1 - evaluator.TestMinibatch(arguments, device));
    }

    // Saliency is how strongly each pixel moves the right class's score (Simonyan et al., 2014).
    float[] saliency = [..
        from map in Gradient(CNTKLib.ElementTimes(model, label))
        let largest = Math.Max(map.Max(Math.Abs), 1e-30f)
        from slope in map
        select Math.Abs(slope) / largest];

    // The fast gradient sign method moves each pixel the way that raises the loss (Goodfellow et al., 2015).
    var signs = Gradient(CNTKLib.CrossEntropyWithSoftmax(model, label)).SelectMany(map => map).Select(Math.Sign);
    float[] adversarial = [.. pixels.Zip(signs, (pixel, sign) => Math.Clamp(pixel + (Epsilon * sign), 0, 1))];
    Console.WriteLine($"Accuracy on {labels.Length} images: {Accuracy(pixels):F1}%, and {Accuracy(adversarial):F1}% after the attack");

    float[][] rows = [pixels, saliency, adversarial];
    float Shade(int x, int y) => rows[y / height][(x / width * width * height) + (y % height * width) + (x % width)];
    WriteBitmap("saliency.bmp", Zoom * width * Math.Min(Drawn, labels.Length), Zoom * height * rows.Length, (x, y) => Shade(x / Zoom, y / Zoom));
    Console.WriteLine("Wrote saliency.bmp: the images, their saliency maps and the attacked images");
}

// .NET has no image library on every system, and a BMP file is only a header and the pixels, bottom row first.
static void WriteBitmap(string path, int width, int height, Func<int, int, float> shade)
{
    const int HeaderBytes = 54, InfoBytes = 40, OnePlaneOf32Bits = 1 | (32 << 16);
    using var file = new BinaryWriter(File.Create(path));
    file.Write("BM"u8);
    Array.ForEach([HeaderBytes + (4 * width * height), 0, HeaderBytes, InfoBytes, width, height, OnePlaneOf32Bits, 0, 0, 0, 0, 0, 0], file.Write);
    for (int y = height - 1; y >= 0; y--)
    {
        for (int x = 0; x < width; x++)
        {
            file.Write(0x010101 * (int)(255 * shade(x, y)));
        }
    }
}
