package example;

import java.util.Locale;
import java.util.regex.Pattern;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.io.TextIO;
import org.apache.beam.sdk.options.Description;
import org.apache.beam.sdk.options.PipelineOptions;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.options.Validation;
import org.apache.beam.sdk.transforms.Count;
import org.apache.beam.sdk.transforms.DoFn;
import org.apache.beam.sdk.transforms.MapElements;
import org.apache.beam.sdk.transforms.ParDo;
import org.apache.beam.sdk.values.KV;
import org.apache.beam.sdk.values.TypeDescriptors;

/** Counts the words of text files. Nothing in it is particular to Weirline. */
public final class WordCount {
  public interface Options extends PipelineOptions {
    @Description("The files to read")
    @Validation.Required
    String getInput();

    void setInput(String pattern);

    @Description("The prefix of the files to write")
    @Validation.Required
    String getOutput();

    void setOutput(String prefix);
  }

  static final class FindWords extends DoFn<String, String> {
    private static final Pattern WORD = Pattern.compile("[a-z']+");

    @ProcessElement
    public void process(@Element String line, OutputReceiver<String> words) {
      WORD.matcher(line.toLowerCase(Locale.ROOT)).results().forEach(word -> words.output(word.group()));
    }
  }

  public static void main(String[] args) {
    Options options = PipelineOptionsFactory.fromArgs(args).withValidation().as(Options.class);
    Pipeline pipeline = Pipeline.create(options);
    pipeline
        .apply("Read", TextIO.read().from(options.getInput()))
        .apply("FindWords", ParDo.of(new FindWords()))
        .apply("Count", Count.perElement())
        .apply(
            "Format",
            MapElements.into(TypeDescriptors.strings())
                .via((KV<String, Long> count) -> count.getKey() + " " + count.getValue()))
        .apply("Write", TextIO.write().to(options.getOutput()));
    pipeline.run().waitUntilFinish();
  }
}
